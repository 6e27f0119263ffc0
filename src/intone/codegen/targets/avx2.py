"""x86-64-v3. Its product of bytes adds each pair in 16 bits, with saturation, unless it has AVX-VNNI."""

from dataclasses import replace

import numpy as np

from intone.codegen.targets.microkernel import INT8, INT16, INT16_SUM64, INT64
from intone.codegen.targets.target import Costs, InstructionSet, Target
from intone.core.channels import Array
from intone.core.weight_pairs import pair_limit

_X86_64_V3 = "sse3 ssse3 sse41 sse42 popcnt cx16 lahf avx avx2 bmi bmi2 f16c fma3 lzcnt movbe"


def _pairs_fit(weights: Array, largest: int) -> bool:
    """Whether products 2i and 2i+1 always sum within 16 bits. One product alone always does."""
    even = weights.shape[1] // 2 * 2
    sums = np.add(weights[:, 0:even:2], weights[:, 1:even:2], dtype=np.int16)
    return int(np.abs(sums).max(initial=0)) <= pair_limit(largest)


def _halves_fit(weights: Array, largest: int) -> bool:
    """Whether every other pair of products, however many of them, always sums within 16 bits."""
    is_first = np.arange(weights.shape[1]) % 4 < 2
    halves = (weights[:, mask] for mask in (is_first, ~is_first))
    sums = (side(half, 0).sum(1, np.int64) for half in halves for side in (np.minimum, np.maximum))
    return all(int(np.abs(extremes).max()) * largest < 2**15 for extremes in sums)


_MICROKERNELS = (
    replace(INT8, name="int8_sum16", cycles=0.6, is_exact=_halves_fit, total="join_sum16"),
    replace(INT8, is_exact=_pairs_fit),
    replace(INT16, cycles=0.6, is_lanewise=True),
    replace(INT16_SUM64, cycles=1.2),
    INT64,
)
AVX2 = Target(
    "avx2",
    InstructionSet("targets/avx2.h.j2", lanes=8, accumulators=10, microkernels=_MICROKERNELS),
    Costs(transform=1, unroll=2),
    cpu="x86_64_v3",
    features=frozenset(_X86_64_V3.split()),
    flags="-mavx2",
)

VNNI_MICROKERNELS = (replace(INT8, is_lanewise=True), replace(INT16, is_lanewise=True), INT16_SUM64, INT64)
AVX_VNNI = Target(
    "avx-vnni",
    replace(AVX2.isa, accumulators=12, microkernels=VNNI_MICROKERNELS),
    Costs(transform=1.5, unroll=2),
    cpu=f"{AVX2.cpu}+avxvnni",
    features=AVX2.features | {"avxvnni"},
    flags="-mavx2 -mavxvnni",
)
