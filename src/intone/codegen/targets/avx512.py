"""x86-64-v4 with VNNI, and the same with VPOPCNTDQ for bit planes."""

from dataclasses import replace

from intone.codegen.targets.avx2 import AVX2, VNNI_MICROKERNELS
from intone.codegen.targets.target import Costs, InstructionSet, Target

AVX512_VNNI = Target(
    "avx512-vnni",
    InstructionSet("targets/avx512.h.j2", lanes=16, accumulators=24, microkernels=VNNI_MICROKERNELS),
    Costs(transform=1.5),
    cpu="x86_64_v4+avx512vnni",
    features=AVX2.features | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"},
    flags="-march=cascadelake",
)
AVX512_VPOPCNT = replace(
    AVX512_VNNI,
    name="avx512-vpopcnt",
    cpu=f"{AVX512_VNNI.cpu}+avx512vpopcntdq",
    features=AVX512_VNNI.features | {"avx512vpopcntdq"},
    flags=f"{AVX512_VNNI.flags} -mavx512vpopcntdq",
)
