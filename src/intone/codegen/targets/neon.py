"""64-bit Arm, plain, with the dot-product extension, and with i8mm. The first two multiply signed bytes."""

from dataclasses import replace

import numpy as np

from intone.codegen.targets.microkernel import INT8, INT16, INT16_SUM64, INT64
from intone.codegen.targets.target import InstructionSet, Target
from intone.core.channels import Array


def _halves_fit(weights: Array, largest: int) -> bool:
    """Products i and i + 2 add up in 16 bits, which they pass only where all four factors are -128."""
    lowest = weights == np.iinfo(np.int8).min
    return not any((lowest[:, i:-2:4] & lowest[:, i + 2 :: 4]).any() for i in (0, 1))


_SIGNED, _WIDE = replace(INT8, activation="int8"), (INT16, INT16_SUM64, INT64)
_ISA = InstructionSet("targets/neon.h.j2", 4, 16, (replace(_SIGNED, is_exact=_halves_fit), *_WIDE))
NEON = Target("neon", _ISA, features=frozenset({"asimd"}))
NEON_DOT = Target(
    "neon-dot",
    replace(_ISA, accumulators=24, microkernels=(_SIGNED, *_WIDE)),
    cpu="baseline+dotprod",
    features=NEON.features | {"asimddp"},
    flags="-march=armv8.2-a+dotprod",
)

_MIXED = replace(INT8, name="int8_mixed")
_TILES = [(2, 2), (2, 4), (4, 2), (4, 4), (6, 3), (8, 1), (8, 2)]
_MATRICES = [
    replace(ukernel, name=f"{ukernel.name}_mmla", depth=8, tiles=_TILES, template="targets/i8mm.j2")
    for ukernel in (_MIXED, _SIGNED)
]
NEON_I8MM = Target(
    "neon-i8mm",
    replace(NEON_DOT.isa, microkernels=(*_MATRICES, _MIXED, _SIGNED, *_WIDE)),
    cpu=f"{NEON_DOT.cpu}+i8mm",
    features=NEON_DOT.features | {"i8mm"},
    flags="-march=armv8.2-a+dotprod+i8mm",
)
