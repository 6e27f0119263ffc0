"""The target that a Session picks on processors other than this one."""

from pathlib import Path

import pytest
from numpy._core._multiarray_umath import __cpu_features__

from intone import IntoneError
from intone.codegen import TARGETS, emit
from intone.codegen.toolchain import run_compiler
from intone.core import system
from intone.runtime import processor

from support.random_programs import random_program

AVX2 = "SSE3 SSSE3 SSE41 SSE42 POPCNT CX16 LAHF AVX AVX2 BMI BMI2 F16C FMA3 LZCNT MOVBE"
AVX512 = f"{AVX2} AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL AVX512VNNI"


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("", "portable"),
        ("NEON ASIMD", "neon"),
        ("NEON ASIMD ASIMDDP", "neon-dot"),
        ("NEON ASIMD ASIMDDP I8MM", "neon-i8mm"),
        (AVX2, "avx2"),
        (f"{AVX2} AVXVNNI", "avx-vnni"),
        (f"{AVX512} AVXVNNI", "avx512-vnni"),
        (AVX2.replace("BMI2", ""), "portable"),
        (AVX512, "avx512-vnni"),
        (AVX512.replace("MOVBE", ""), "portable"),
        (f"{AVX512} AVX512VPOPCNTDQ", "avx512-vpopcnt"),
    ],
)
def test_the_fastest_target_is_picked(features, name, monkeypatch):
    assert set(features.split()) <= {*__cpu_features__, "AVXVNNI", "I8MM"}
    monkeypatch.setattr(processor, "processor_features", lambda: set(features.lower().split()))
    assert processor.pick_target(None).name == name
    with pytest.raises(IntoneError, match="there is no target"):
        processor.pick_target("cortex-m-dsp")


@pytest.mark.linux
def test_linux_sees_the_same_extensions():
    flags = Path("/proc/cpuinfo").read_text().split()
    for own, name in ("avxvnni", "avx_vnni"), ("asimddp", "asimddp"), ("i8mm", "i8mm"):
        assert (own in system.processor_features()) == (name in flags)


def test_users_are_offered_real_targets_only(monkeypatch):
    monkeypatch.setattr(processor, "processor_features", lambda: set(AVX2.lower().split()))
    assert [target.name for target in processor.runnable_targets()] == ["portable", "avx2"]


# The compiler's macros for extensions, where NumPy has other names, or counts them in with another.
IN_NUMPY = {
    "__SSE4_1__": "sse41",
    "__SSE4_2__": "sse42",
    "__CRC32__": "sse42",
    "__FMA__": "fma3",
    "__XSAVE__": "avx",
    "__LAHF_SAHF__": "lahf",
    "__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16": "cx16",
    "__ARM_FEATURE_DOTPROD": "asimddp",
    "__ARM_FEATURE_MATMUL_INT8": "i8mm",
}


@pytest.mark.parametrize(
    "target", [target for target in TARGETS.values() if target.features], ids=lambda x: x.name
)
def test_a_target_checks_for_all_that_the_compiler_may_use(target, tmp_path):
    def macros(cpu):
        triple = "aarch64-linux-gnu" if "asimd" in target.features else "x86_64-linux-gnu"
        run_compiler(
            ["cc", "-target", triple, f"-mcpu={cpu}", "-dM", "-E", "empty.c", "-o", "macros"], tmp_path
        )
        return {line.split()[1] for line in (tmp_path / "macros").read_text().splitlines()}

    (tmp_path / "empty.c").touch()
    extensions = macros(target.cpu) - macros("baseline")
    assert {IN_NUMPY.get(macro, macro.strip("_").lower()) for macro in extensions} == target.features - {
        "asimd"
    }


@pytest.mark.parametrize("name", ["neon", "neon-dot", "neon-i8mm"])
def test_a_sessions_library_builds_for_arm(name, tmp_path):
    target = TARGETS[name]
    (tmp_path / "network.c").write_text(emit(random_program(1), target).source)
    flags = [
        "-target",
        "aarch64-linux-gnu",
        f"-mcpu={target.cpu}",
        "-O2",
        "-shared",
        "-fPIC",
        "-ffreestanding",
    ]
    run_compiler(["cc", *flags, "-nostdlib", "network.c", "-o", "library.so"], tmp_path)
    assert b"intone_run" in (tmp_path / "library.so").read_bytes()
