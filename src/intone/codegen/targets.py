"""What the code generator knows about a kind of processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int  # 32-bit lanes in a vector
    accumulators: int  # vector registers that a product's tile may fill
    header: str  # the template with its primitives
    pairs_saturate: bool = False  # its 8-bit dot product adds neighbours in 16 bits, with saturation
    features: frozenset[str] = frozenset()  # what the processor must have
    cpu: str = "baseline"  # as the bundled compiler names it
    flags: str = ""  # the same for gcc and clang
    byte_codes: str = "uint8"  # the type that its 8-bit dot product takes beside int8 weights
    halves_wrap: bool = False  # that product adds terms i and i + 2 in 16 bits
    has_word_pairs: bool = True  # a dot product of words is cheaper than a 32-bit multiply
    has_cores: bool = True  # threads can share its kernels
    is_small: bool = False  # memory counts for more than time: tensors overlap, and weights stay packed

    def twin(self) -> "Target":
        """The same tiles and packing on primitives in plain C, which run on any processor."""
        return Target(
            f"{self.name}-twin", self.lanes, self.accumulators, PORTABLE.header, self.pairs_saturate
        )


PORTABLE = Target("portable", lanes=1, accumulators=8, header="plain.h.j2")
AVX2 = Target(
    "avx2",
    lanes=8,
    accumulators=10,
    header="avx2.h.j2",
    pairs_saturate=True,
    features=frozenset({"avx2"}),
    cpu="x86_64_v3",
    flags="-mavx2",
)
AVX512_VNNI = Target(
    "avx512-vnni",
    lanes=16,
    accumulators=24,
    header="avx512.h.j2",
    features=frozenset({"avx2", "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"}),
    cpu="x86_64_v4+avx512vnni",
    flags="-march=cascadelake",
)

# Slowest first. A twin is for tests, and is never picked unless it is asked for.
TARGETS = {target.name: target for target in (AVX2.twin(), AVX512_VNNI.twin(), PORTABLE, AVX2, AVX512_VNNI)}
