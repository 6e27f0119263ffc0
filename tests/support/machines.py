"""Other processors, under emulators, and WebAssembly's runtimes."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from intone.codegen.toolchain import run_compiler
from intone.core import dims
from intone.export import export

TESTS = Path(__file__).parents[1]
BOARD = TESTS.parent / "examples" / "microcontroller"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
_ALIKE_EVERYWHERE = ("node", "npm", "sh")


def need(program, package):
    """Skips the test where the program is missing, except in CI on Linux."""
    path = shutil.which(program)
    if sys.platform != "linux" and not (path and program in _ALIKE_EVERYWHERE):
        pytest.skip(f"needs {program}{'' if program in _ALIKE_EVERYWHERE else ', as Linux has it'}")
    if not path and not os.environ.get("CI"):
        pytest.skip(f"needs {program} (Debian: apt-get install {package})")
    assert path, f"CI must have {program}"
    return path


def link(path, target):
    """Skips the test where links cannot be made, as on Windows outside its developer mode."""
    with contextlib.suppress(*([OSError] if sys.platform == "win32" else [])):
        path.symlink_to(Path(target), target_is_directory=(path.parent / target).is_dir())
    if not path.is_symlink():
        pytest.skip("needs symbolic links")


def run(*command, **options):
    """Its output. It must succeed."""
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, encoding="utf-8", check=False, **options)
    assert result.returncode == 0, f"status {result.returncode}\n{result.stdout}{result.stderr}"
    return result.stdout + result.stderr


@dataclass(frozen=True)
class Machine:
    target: str
    triple: str
    cpu: str
    emulator: str  # its command, up to the program

    @property
    def is_board(self):
        return "-machine" in self.emulator

    def execute(self, folder, *sources):
        """Build the project in the folder with the bundled compiler, and run it."""
        program, *arguments = self.emulator.split()
        need(program, "qemu-system-arm" if self.is_board else "qemu-user")
        common = ["cc", "-target", self.triple, f"-mcpu={self.cpu}", "-O2", "-g0", "-ffreestanding"]
        for name in ("net", "selftest"):
            run_compiler(
                [*common, *STRICT, "-DSELFTEST_NO_MAIN", "-c", f"{name}.c", "-o", f"{name}.o"], folder
            )
        board = [f"-I{BOARD}", "-T", BOARD / "board.ld", BOARD / "board.c"] if self.is_board else []
        files = ["net.o", "selftest.o", TESTS / "export" / "bare.c", *sources]
        run_compiler([*common, "-nostdlib", "-I.", *board, *files, "-o", "program"], folder)
        return subprocess.run([program, *arguments, folder / "program"], capture_output=True, text=True)

    def selftest(self, model, folder):
        """0, or the first case that differs from the reference."""
        export(model, "c", folder, target=self.target)
        return self.execute(folder).returncode


def _board(name):
    return f"qemu-system-arm -machine {name} -display none -semihosting -icount shift=0 -kernel"


MACHINES = {
    "cortex-a53": Machine("neon", "aarch64-freestanding", "cortex_a53", "qemu-aarch64 -cpu cortex-a53"),
    "cortex-a76": Machine("neon-dot", "aarch64-freestanding", "cortex_a76", "qemu-aarch64 -cpu cortex-a76"),
    "neoverse-v1": Machine("neon-i8mm", "aarch64-freestanding", "neoverse_v1", "qemu-aarch64 -cpu max"),
    "cortex-a7": Machine("portable", "arm-freestanding-eabi", "cortex_a7", "qemu-arm -cpu cortex-a7"),
    "riscv64": Machine("portable", "riscv64-freestanding", "baseline_rv64", "qemu-riscv64"),
    "s390x": Machine("portable", "s390x-freestanding", "baseline", "qemu-s390x"),
    "haswell": Machine("avx2", "x86_64-freestanding", "haswell", "qemu-x86_64 -cpu Haswell"),
    "cortex-m4": Machine("cortex-m-dsp", "thumb-freestanding-eabi", "cortex_m4", _board("mps2-an386")),
    "cortex-m55": Machine(
        "cortex-m-helium", "thumb-freestanding-eabihf", "cortex_m55+mve_fp", _board("mps3-an547")
    ),
    "rv32imc": Machine("portable", "riscv32-freestanding", "generic_rv32+m+c", "qemu-riscv32"),
    "cortex-m0": Machine("portable", "thumb-freestanding-eabi", "cortex_m0", _board("mps2-an385")),
    "cortex-m3": Machine("portable", "thumb-freestanding-eabi", "cortex_m3", _board("mps2-an385")),
}


def under_wasmtime(module, program, samples, is_deterministic=False):
    """The outputs for each sample, by the module's own exports, with nothing to import."""
    import wasmtime

    config = wasmtime.Config()
    config.wasm_relaxed_simd_deterministic = is_deterministic  # else it takes this processor's own way
    store = wasmtime.Store(wasmtime.Engine(config))
    exports = wasmtime.Instance(store, wasmtime.Module.from_file(store.engine, str(module)), []).exports(
        store
    )
    for codes in samples:
        lengths, outputs = {}, {}
        for index, (name, x) in enumerate(program.inputs.items()):
            lengths |= dims.lengths_in(x.shape, codes[name].shape)
            exports["memory"].write(store, codes[name].tobytes(), exports["input"](store, index))
        assert exports["run"](store, *(lengths[symbol] for symbol in program.symbols)) == 0
        for index, (name, y) in enumerate(program.outputs.items()):
            start, shape = exports["output"](store, index), dims.resolve(y.shape, lengths)
            data = exports["memory"].read(store, start, start + int(np.prod(shape)) * y.dtype.itemsize)
            outputs[name] = np.frombuffer(data, y.dtype).reshape(shape)
        yield outputs


def under_node(loader, calls):
    """For each method of the loader and its arguments: flat lists by name, or an error's message."""

    def listed(array):
        return [str(x) if array.dtype == np.int64 else x for x in array.ravel().tolist()]

    file = loader.with_name("calls.json")
    file.write_text(
        json.dumps([(call, {k: listed(x) for k, x in given.items()}, *rest) for call, given, *rest in calls])
    )
    results = json.loads(run(need("node", "nodejs"), TESTS / "export" / "run.mjs", loader, file))
    return [
        result
        if isinstance(result, str)
        else {k: [int(x) if isinstance(x, str) else x for x in y] for k, y in result.items()}
        for result in results
    ]


def flat(arrays):
    return {name: array.ravel().tolist() for name, array in arrays.items()}
