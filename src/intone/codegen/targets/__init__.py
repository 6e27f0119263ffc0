"""What the code generator knows about a kind of processor."""

from dataclasses import dataclass, replace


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
    has_byte_quads: bool = False  # its dot product of bytes takes four of its own for each lane, exactly
    word_cycles: float = 1  # for that dot product, where the one of bytes takes 1
    transform_cycles: float = 0  # of Winograd's additions, beside AVX2's; 0 where it is not used
    steps_at_once: int = 1  # in one turn of a product's loop, where the turning itself takes time
    has_cores: bool = True  # threads can share its kernels
    is_small: bool = False  # memory counts for more than time: tensors overlap, and weights stay packed

    def twin(self) -> "Target":
        """The same tiles and packing on primitives in plain C, which run on any processor."""
        return replace(
            self,
            name=f"{self.name}-twin",
            header=PORTABLE.header,
            features=frozenset(),
            cpu=PORTABLE.cpu,
            flags="",
        )


PORTABLE = Target("portable", lanes=1, accumulators=8, header="targets/portable.h.j2", has_word_pairs=False)
AVX2 = Target(
    "avx2",
    lanes=8,
    accumulators=10,
    header="targets/avx2.h.j2",
    pairs_saturate=True,
    word_cycles=0.6,
    steps_at_once=2,
    transform_cycles=1,
    features=frozenset({"avx2"}),
    cpu="x86_64_v3",
    flags="-mavx2",
)
AVX512_VNNI = Target(
    "avx512-vnni",
    lanes=16,
    accumulators=24,
    header="targets/avx512.h.j2",
    has_byte_quads=True,
    transform_cycles=1.5,
    features=frozenset({"avx2", "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"}),
    cpu="x86_64_v4+avx512vnni",
    flags="-march=cascadelake",
)
AVX512_VPOPCNT = replace(
    AVX512_VNNI,
    name="avx512-vpopcnt",
    features=AVX512_VNNI.features | {"avx512vpopcntdq"},
    cpu=f"{AVX512_VNNI.cpu}+avx512vpopcntdq",
    flags=f"{AVX512_VNNI.flags} -mavx512vpopcntdq",
)
NEON = Target(
    "neon",
    lanes=4,
    accumulators=16,
    header="targets/neon.h.j2",
    features=frozenset({"asimd"}),
    byte_codes="int8",
    halves_wrap=True,
    has_word_pairs=False,
)
NEON_DOT = replace(
    NEON,
    name="neon-dot",
    accumulators=24,
    features=frozenset({"asimd", "asimddp"}),
    cpu="baseline+dotprod",
    flags="-march=armv8.2-a+dotprod",
    halves_wrap=False,
)
SMALL = replace(PORTABLE, has_cores=False, is_small=True)
CORTEX_M_DSP = replace(
    SMALL,
    name="cortex-m-dsp",
    accumulators=4,
    steps_at_once=4,
    header="targets/cortex_m.h.j2",
    cpu="cortex_m4",
    flags="-mcpu=cortex-m4 -mthumb",
)
WASM_SIMD = Target(
    "wasm-simd",
    lanes=4,
    accumulators=8,
    header="targets/wasm.h.j2",
    cpu="mvp+simd128",
    flags="-msimd128",
    has_cores=False,
)

_FAST = (AVX2, AVX512_VNNI, AVX512_VPOPCNT, NEON, NEON_DOT)

# What a Session can run, slowest first. A twin is for tests, and is never picked unless it is asked for.
TARGETS = {target.name: target for target in (AVX2.twin(), AVX512_VNNI.twin(), PORTABLE, *_FAST)}

# Exported portable code has one core and little memory in mind, where a Session has neither.
EXPORT_TARGETS = {target.name: target for target in (SMALL, *_FAST, CORTEX_M_DSP, WASM_SIMD)}
