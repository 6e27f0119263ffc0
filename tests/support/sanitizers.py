"""Generated C under the address and undefined-behaviour sanitizers, which need the system's compiler."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from intone.codegen import emit
from intone.core import dims
from intone.ir import interpret
from intone.runtime import runnable_targets

from support.machines import need
from support.programs import samples

FLAGS = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-march=native", "-Wno-psabi"]

# Where the processor lacks AVX-512, SIMDe stands in for its instructions, so that the real header runs.
SIMDE = """
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/popcnt.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/test.h>
"""
CAN_EMULATE = Path("/usr/include/simde/x86/avx512/dpwssd.h").exists()


def run_sanitized(program, target, folder):
    compiler = need("clang" if shutil.which("clang") and not shutil.which("gcc") else "gcc", "gcc")
    emitted = emit(program, target)
    source = emitted.source
    if target not in runnable_targets():
        if not target.name.startswith("avx512") or not CAN_EMULATE:
            pytest.skip("needs a processor with these instructions, or SIMDe (libsimde-dev)")
        source = source.replace("#include <immintrin.h>", SIMDE)
    (folder / "network.c").write_text(source)
    harness = Path(__file__).with_name("harness.c")
    subprocess.run([compiler, *FLAGS, f"-I{folder}", harness, "-o", folder / "run"], check=True)
    constants = np.zeros(emitted.constant_bytes, np.uint8)
    emitted.write_constants(constants)
    for codes in samples(program, 0):
        lengths = {}
        for name, value in program.inputs.items():
            lengths |= dims.lengths_in(value.shape, codes[name].shape)
        arrays = [
            constants,
            np.array(list(lengths.values()), np.int32),
            *codes.values(),
            *interpret(program, codes).values(),
        ]
        files = [folder / f"{index}.bin" for index in range(len(arrays))]
        for array, file in zip(arrays, files, strict=True):
            array.tofile(file)
        command = [folder / "run", *files[:2], str(len(codes)), str(emitted.state_bytes), *files[2:]]
        result = subprocess.run(
            command, env={"ASAN_OPTIONS": "detect_leaks=0"}, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr) == (0, ""), (target.name, result.returncode, result.stderr)
