"""The target that a Session picks on processors other than this one."""

import pytest

from intone import IntoneError
from intone.codegen import TARGETS, emit
from intone.codegen.toolchain import run_compiler
from intone.runtime import processor

from support.random_programs import random_program

AVX512 = "AVX2 AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL AVX512VNNI"


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("", "portable"),
        ("NEON ASIMD", "neon"),
        ("NEON ASIMD ASIMDDP", "neon-dot"),
        (AVX512, "avx512-vnni"),
        (f"{AVX512} AVX512VPOPCNTDQ", "avx512-vpopcnt"),
    ],
)
def test_the_fastest_target_is_picked(features, name, monkeypatch):
    assert set(features.split()) <= set(processor.__cpu_features__)
    monkeypatch.setattr(processor, "__cpu_features__", dict.fromkeys(features.split(), True))
    assert processor.pick_target(None).name == name
    with pytest.raises(IntoneError, match="there is no target"):
        processor.pick_target("cortex-m-dsp")


@pytest.mark.parametrize("name", ["neon", "neon-dot"])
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
