"""A bundle's libraries: as files for each system, and as other languages call them."""

import ctypes
import hashlib
import struct
import zipfile
from pathlib import Path

import lief
import numpy as np
import pytest

import intone
from intone.analysis.random_inputs import random_codes
from intone.core import dims
from intone.core.pages import aligned_bytes
from intone.core.system import SYSTEMS, this_system
from intone.ir import Value, interpret, ops
from intone.model import Batch
from intone.runtime import runnable_targets
from intone.runtime.cache import build_library

from support.machines import STRICT, need, run
from support.models import small_model
from support.programs import model_of, variable, window

BEST = runnable_targets()[-1].name
EXPORTS = {
    "model": {"abi", "arena_bytes", "state_bytes", "infer", "run", "measure_arena"},
    "host": {"call_network", "call_watched", "work"},
}
FORMATS = {"linux": lief.ELF.Binary, "windows": lief.PE.Binary, "macos": lief.MachO.Binary}
PROCESSORS = {"x86_64": lief.Header.ARCHITECTURES.X86_64, "aarch64": lief.Header.ARCHITECTURES.ARM64}
LIBRARIES = {
    "linux": set(),
    "windows": set(),
    "macos": {"/usr/lib/libSystem.B.dylib", "@rpath/intone.dylib"},  # the second is its own name
}
IMPORTS = {"memcpy", "memmove", "memset", "bzero", "chkstk_darwin", "dyld_stub_binder"}
LARGE_FRAME = """
#include <stddef.h>
EXPORT void intone_frame(void (*use)(char *), size_t count)
{
    char frame[100000], more[count];
    __builtin_memset(more, 1, count), __builtin_memcpy(frame, more, count);
    use(frame), use(more);
}
"""


def unpacked(model, folder, targets, systems=None):
    intone.compile(model, folder / "model.bundle", targets, systems)
    with zipfile.ZipFile(folder / "model.bundle") as archive:
        archive.extractall(folder)
    return folder


def library_in(folder):
    return folder / this_system().name / BEST / f"model{this_system().suffix}"


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    targets = ["portable", "avx2", "avx512-vnni", "neon-dot"]
    x = variable("x", [1, dims.symbol("height", 64), 20, 3])
    conv = Value(ops.Conv(window([3, 3], pad=1), np.array([0])), x, ops.constant(np.ones((8, 3, 3, 3), int)))
    return unpacked(model_of(conv), tmp_path_factory.mktemp("everywhere"), targets, ["all"])


def check_library(path, system, exports):
    binary = lief.parse(str(path))
    assert isinstance(binary, FORMATS[system.family])
    assert binary.abstract.header.architecture == PROCESSORS[system.processor]
    assert binary.abstract.header.object_type == lief.Header.OBJECT_TYPES.LIBRARY
    names = {function.name.lstrip("_") for function in binary.exported_functions}
    assert names - {"mh_dylib_header", "dso_handle"} == {f"intone_{name}" for name in exports}
    imported = binary.imported_symbols if system.family == "linux" else binary.imported_functions
    assert {symbol.name.lstrip("_") for symbol in imported} - {""} <= IMPORTS
    assert {getattr(library, "name", library) for library in binary.libraries} <= LIBRARIES[system.family]
    if system.name == "macos-aarch64":
        check_signature(path.read_bytes(), binary.code_signature.data_offset)


def check_signature(data, start):
    """Apple's processors run only signed code. An ad-hoc signature is a hash of each page before it."""
    magic, _, _, _, first = struct.unpack_from(">5I", data, start)
    directory = data[start + first :]
    kind, _, _, flags, hashes, _, _, count, limit, size, _, _, bits = struct.unpack_from(">9I4B", directory)
    assert (magic, kind, flags & 2, limit) == (0xFADE0CC0, 0xFADE0C02, 2, start)
    pages = (data[at : min(at + (1 << bits), limit)] for at in range(0, limit, 1 << bits))
    assert directory[hashes : hashes + count * size] == b"".join(hashlib.sha256(x).digest() for x in pages)


@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
def test_libraries_are_linked_for_every_system(everywhere, system):
    targets = {"x86_64": {"portable", "avx2", "avx512-vnni"}, "aarch64": {"portable", "neon-dot"}}
    assert {folder.name for folder in (everywhere / system.name).iterdir()} == targets[system.processor]
    for target in targets[system.processor]:
        for kind, exports in EXPORTS.items():
            check_library(everywhere / system.name / target / f"{kind}{system.suffix}", system, exports)


@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
def test_what_the_compiler_adds_for_large_frames_and_copies_is_there(system):
    check_library(build_library({"frame.c": LARGE_FRAME}, "baseline", system), system, {"frame"})


@pytest.mark.linux
@pytest.mark.parametrize("compiler", [["gcc", *STRICT], ["g++", "-Wall", "-Werror"]], ids=["c", "c++"])
def test_a_c_program_calls_the_library(compiler, tmp_path):
    weights = ops.constant(np.random.default_rng(0).integers(-99, 99, (40, 30)))
    model = model_of(Value(ops.MatMul(), variable("x */ #error", [7, 40], 0, 200), weights))
    folder, source = unpacked(model, tmp_path, [BEST]), Path(__file__).with_name("caller.c")
    run(need(compiler[0], compiler[0]), *compiler[1:], "-I.", source, library_in(folder), cwd=folder)
    *_, codes = random_codes(model, 4)
    (folder / "x").write_bytes(codes["x */ #error"].tobytes())
    run("./a.out", "weights.bin", "x", "y", cwd=folder)
    assert (folder / "y").read_bytes() == interpret(model.program, codes)["y0"].astype("i4").tobytes()


def test_ctypes_calls_it_at_any_length_and_is_refused_what_is_unsound(tmp_path):
    model = small_model("transformer")
    library = ctypes.CDLL(str(library_in(unpacked(model, tmp_path, [BEST]))))
    library.intone_arena_bytes.restype = library.intone_state_bytes.restype = ctypes.c_int64
    library.intone_infer.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64]
    stored = np.fromfile(tmp_path / "weights.bin", np.uint8)
    (weights := aligned_bytes(stored.size)[: stored.size])[:] = stored
    assert (library.intone_abi(), library.intone_state_bytes()) == (1, 0)

    def infer(codes, length=None, weights=weights, spare=0, shift=0):
        sizes = Batch.of(model.inputs, [x.shape for x in codes.values()]).lengths
        outputs = {
            name: np.zeros(dims.resolve(y.shape, sizes), y.dtype) for name, y in model.program.outputs.items()
        }
        needed = library.intone_arena_bytes((ctypes.c_int32 * 1)(*sizes.values()))
        arena, lengths = aligned_bytes(needed), (ctypes.c_int32 * 1)(length or max(sizes.values()))
        given, results = (
            (ctypes.c_void_p * 2)(*(x.ctypes.data for x in side.values())) for side in (codes, outputs)
        )
        blocks = weights.ctypes.data, weights.size, arena.ctypes.data + shift, needed + spare
        return library.intone_infer(given, results, lengths, *blocks), outputs

    for codes in random_codes(model, 5):
        np.testing.assert_equal(infer(codes), (0, interpret(model.program, codes)))
    assert infer({name: np.full_like(x, 255) for name, x in codes.items()})[0] == 1
    assert infer(codes, length=10**6)[0] == 2
    assert [
        infer(codes, **wrong)[0] for wrong in ({"spare": -1}, {"shift": 8}, {"weights": weights[:-1]})
    ] == [3] * 3
    assert library.intone_infer(None, None, None, None, 0, None, 0) == 3
    assert library.intone_arena_bytes(None) == -1


@pytest.mark.parametrize("family", ["linux", "windows", "macos"])
def test_a_library_is_the_same_wherever_it_is_built(family, tmp_path, monkeypatch):
    def built(cache):
        monkeypatch.setenv("INTONE_CACHE", str(tmp_path / cache))
        return build_library({"frame.c": LARGE_FRAME}, "baseline", SYSTEMS[f"{family}-x86_64"]).read_bytes()

    assert built("here") == built("elsewhere")
