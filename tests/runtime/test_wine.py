"""Libraries that are linked for Windows on Linux, and run under Wine."""

import ctypes
import itertools
import os
import shutil
import subprocess
import zipfile
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import intone
from intone.codegen.toolchain import run_compiler
from intone.core.pages import aligned
from intone.core.system import SYSTEMS, this_system
from intone.ir import Value, interpret, ops
from intone.runtime import runnable_targets
from intone.runtime.cache import build_library

from support.machines import need
from support.programs import model_of, requantize, variable, window


@pytest.fixture(scope="module")
def model():
    """Each layer is worth sharing between two threads."""
    rng, results = np.random.default_rng(0), [variable("x", [1, 48, 48, 16])]
    for shape, groups, shift in ((32, 3, 3, 16), 1, 12), ((32, 3, 3, 1), 32, 9), ((64, 1, 1, 32), 1, 10):
        conv = ops.Conv(window(shape[1:3], pad=shape[1] // 2), np.array([3]), groups)
        sums = Value(conv, results[-1], ops.constant(rng.integers(-127, 128, shape)))
        results.append(Value(requantize(shift=shift, zero_point=128, y_min=0, y_max=255), sums))
    return model_of(results[-1], sums)


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """Runs a program, in a Windows folder of its own that installs nothing."""
    if this_system().processor != "x86_64":
        pytest.skip("Wine runs x86-64 code only on such a processor")
    program, server, prefix = (
        need("wine", "wine"),
        need("wineserver", "wine"),
        tmp_path_factory.mktemp("wine"),
    )
    settings = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=", "LC_ALL": "C.UTF-8"}
    environment = os.environ | settings | {"WINEPREFIX": str(prefix)}
    yield lambda path: subprocess.call([program, path], cwd=path.parent, env=environment, timeout=300)
    for flag in ("--kill", "--wait"):
        subprocess.call([server, flag], env=environment)
    shutil.rmtree(prefix)  # 700 MB


@pytest.mark.linux
@pytest.mark.parametrize("target", [target.name for target in runnable_targets()])
def test_the_windows_libraries_give_the_same_bits_on_one_thread_and_on_two(target, model, wine, tmp_path):
    intone.compile(model, tmp_path / "m.bundle", [target], ["windows-x86_64"])
    (folder := tmp_path / "a b пример 例").mkdir()
    with zipfile.ZipFile(tmp_path / "m.bundle") as bundle:
        for name in bundle.namelist():
            (folder / Path(name).name).write_bytes(bundle.read(name))
    codes = {"x": np.random.default_rng(1).integers(0, 256, (1, 48, 48, 16), np.uint8)}
    arrays = [codes["x"], *interpret(model.program, codes).values()]
    parts = [array.tobytes().ljust(aligned(array.nbytes), b"\0") for array in arrays]
    expected, offsets = b"".join(parts), np.cumsum([0, *map(len, parts[:-1])])
    (folder / "buffers.bin").write_bytes(parts[0].ljust(len(expected), b"\0"))

    flags = [
        "-target",
        "x86_64-windows-gnu",
        "-O1",
        "-g0",
        "-nostdlib",
        "-ffreestanding",
        "-fno-stack-protector",
    ]
    flags += [f"-I{path}" for path in (".", *map(resources.files, ("intone.codegen", "intone.runtime")))]
    flags += [f"-DOFFSETS={','.join(map(str, offsets))}", "-Wl,--entry,start", "-Wl,--subsystem,console"]
    source = Path(__file__).with_name("windows_caller.c")
    run_compiler(["cc", *flags, source, "-lkernel32", "-o", "caller.exe"], folder)
    assert wine(folder / "caller.exe") == 0, "the status is the line of the check that failed"
    for name in ("alone.bin", "shared.bin"):
        assert (folder / name).read_bytes() == expected


@pytest.mark.linux
def test_the_memory_functions_for_windows_are_right_at_every_length():
    names = ("memcpy", "memmove", "memset")
    renamed = "".join(f"#define {name} own_{name}\n" for name in names)
    source = renamed + SYSTEMS["windows-x86_64"].sources["windows.c"]
    library = ctypes.CDLL(str(build_library({"own.c": source}, "baseline")))
    for name, start, count in itertools.product(names, (0, 1, 5, 9, 200), range(140)):
        if name == "memcpy" and start < 200:  # these overlap
            continue
        data = np.random.default_rng(count).integers(0, 256, 400, np.uint8)
        expected, place = data.copy(), ctypes.c_void_p(data.ctypes.data + 5)
        expected[5 : 5 + count] = start if name == "memset" else data[start : start + count]
        given = start if name == "memset" else ctypes.c_void_p(data.ctypes.data + start)
        getattr(library, f"own_{name}")(place, given, ctypes.c_size_t(count))
        np.testing.assert_array_equal(data, expected)
