"""Compiled libraries, in a cache that processes can share.

A library is built in a private folder and renamed into place, so no process sees half of one, and a
killed one leaves nothing that counts. Its name holds a hash of its bytes, so a damaged one is rebuilt.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import resources
from pathlib import Path

import platformdirs

from intone.codegen.toolchain import run_compiler, zig
from intone.core.progress import status
from intone.core.system import System, available_cores, replace, this_system
from intone.errors import IntoneError

_FLAGS = ("-O2", "-g0", "-ffreestanding", "-fno-stack-protector")
_EXACT_FLOATS = ("-ffp-contract=off",)
_ABANDONED_SECONDS = 3600


def cache_folder() -> Path:
    folder = Path(os.environ.get("INTONE_CACHE") or platformdirs.user_cache_dir("intone")).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None
    return folder


def build_library(files: Mapping[str, str], cpu: str, system: System | None = None) -> Path:
    """The shared library of these files, of which those named .c are compiled."""
    system = system or this_system()
    flags = [*_FLAGS, *_EXACT_FLOATS, *system.link_flags, f"-mcpu={cpu}", f"-DEXPORT={system.export}", "-I."]
    files = {
        **files,
        **system.sources,
        "immintrin.h": (resources.files("intone.runtime") / "immintrin.h").read_text("utf-8"),
    }
    compiler = [zig().stat().st_size, zig().stat().st_mtime_ns]
    key, folder = _digest(repr([files, flags, compiler]).encode()), cache_folder()
    for found in sorted(folder.glob(f"{key}-*{system.suffix}")):
        if _is_whole(found):
            return found
    try:
        _remove_abandoned(folder)
        with tempfile.TemporaryDirectory(
            prefix="building-", dir=folder, ignore_cleanup_errors=True
        ) as scratch:
            built = _compile(files, flags, Path(scratch, f"library{system.suffix}"))
            place = folder / f"{key}-{_digest(built.read_bytes())}{system.suffix}"
            try:
                replace(built, place)
            except PermissionError:  # on Windows, if another process built it first and has loaded it
                if not _is_whole(place):
                    raise
            return place
    except OSError as error:
        raise _unwritable(folder, error) from None


def _is_whole(library: Path) -> bool:
    try:
        return library.stem.endswith(f"-{_digest(library.read_bytes())}")
    except OSError:  # as on Windows while another process renames it
        return False


def _compile(files: Mapping[str, str], flags: list[str], library: Path) -> Path:
    for name, text in files.items():
        library.with_name(name).write_bytes(text.encode())
    sources = [name for name in files if name.endswith(".c")]
    if len(sources) > 1:  # the compiler itself would take one after another
        commands = (["cc", *flags, "-c", name, "-o", f"{name}.o"] for name in sources)
        with status.during("Compiling"), ThreadPoolExecutor(available_cores()) as pool:
            list(pool.map(partial(run_compiler, folder=library.parent), commands))
        sources = [f"{name}.o" for name in sources]
    run_compiler(["cc", *flags, *sources, "-o", library.name], library.parent)
    return library


def _remove_abandoned(folder: Path) -> None:
    """What killed processes left."""
    for scratch in folder.glob("building-*"):
        try:
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(scratch, ignore_errors=True)
        except FileNotFoundError:
            continue


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _unwritable(folder: Path, error: OSError) -> IntoneError:
    return IntoneError(f"cannot build in {folder}: {error.strerror}. Set INTONE_CACHE to a writable folder.")
