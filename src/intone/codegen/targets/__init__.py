"""The kinds of processor that there is code for. Each lies beside its header of primitives."""

from intone.codegen.targets import avx2, avx512, cortex_m, neon, portable, wasm
from intone.codegen.targets.target import Target

__all__ = ["EXPORT_TARGETS", "TARGETS", "Target"]

_X86 = (avx2.AVX2, avx2.AVX_VNNI, avx512.AVX512_VNNI, avx512.AVX512_VPOPCNT)
_HOSTS = (*_X86, neon.NEON, neon.NEON_DOT, neon.NEON_I8MM)  # slowest first
_DEVICES = (cortex_m.CORTEX_M_DSP, cortex_m.CORTEX_M_HELIUM, wasm.WASM_SIMD, wasm.WASM_RELAXED)

TARGETS = {target.name: target for target in (portable.PORTABLE, *_HOSTS)}  # what a Session can run
EXPORT_TARGETS = {target.name: target for target in (portable.PORTABLE_SMALL, *_HOSTS, *_DEVICES)}
