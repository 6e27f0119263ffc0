"""WebAssembly's vectors of 128 bits."""

from dataclasses import replace

from intone.codegen.targets.microkernel import INT8, INT16, INT16_SUM64, INT64
from intone.codegen.targets.target import InstructionSet, Target

_MICROKERNELS = (INT8, replace(INT16, is_lanewise=True), INT16_SUM64, INT64)
_ISA = InstructionSet("targets/wasm.h.j2", lanes=4, accumulators=8, microkernels=_MICROKERNELS)
WASM_SIMD = Target("wasm-simd", _ISA, cpu="mvp+simd128", flags="-msimd128", has_cores=False)

_INT7 = replace(INT8, name="int7", cycles=0.5, is_exact=lambda _, largest: largest < 128)
WASM_RELAXED = replace(
    WASM_SIMD,
    name="wasm-relaxed",
    isa=replace(_ISA, microkernels=(_INT7, *_ISA.microkernels)),
    cpu=f"{WASM_SIMD.cpu}+relaxed_simd",
    flags=f"{WASM_SIMD.flags} -mrelaxed-simd",
)
