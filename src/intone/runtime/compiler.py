"""Compiling C with the bundled compiler, into a cache that processes can share.

A library is built in a private folder and renamed into place, so no process sees half of one, and a
killed one leaves nothing that counts. Its name holds a hash of its bytes, so a damaged one is rebuilt.
"""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import platformdirs

from intone.errors import IntoneError

_FLAGS = ("-O2", "-g0", "-shared", "-fPIC", "-nostdlib", "-ffreestanding", "-fno-stack-protector")
_EXACT_FLOATS = ("-ffp-contract=off",)
_ABANDONED_SECONDS = 3600


def cache_folder() -> Path:
    folder = Path(os.environ.get("INTONE_CACHE") or platformdirs.user_cache_dir("intone")).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None
    return folder


def build_library(files: Mapping[str, str], cpu: str) -> Path:
    """The shared library of these files, of which those named .c are compiled."""
    flags = [*_FLAGS, *_EXACT_FLOATS, f"-mcpu={cpu}", "-I."]
    files = {**files, "immintrin.h": (resources.files("intone.runtime") / "immintrin.h").read_text("utf-8")}
    system = [zig().stat().st_size, zig().stat().st_mtime_ns, sys.platform, platform.machine()]
    key, folder = _digest(repr([files, flags, system]).encode()), cache_folder()
    for found in sorted(folder.glob(f"{key}-*.so")):
        if found.stem == f"{key}-{_digest(found.read_bytes())}":
            return found
    try:
        _remove_abandoned(folder)
        with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as scratch:
            built = _compile(files, flags, Path(scratch))
            return built.replace(folder / f"{key}-{_digest(built.read_bytes())}.so")
    except OSError as error:
        raise _unwritable(folder, error) from None


def zig() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise IntoneError("the bundled compiler is missing. Install it with: pip install ziglang")
    return Path(spec.origin).with_name("zig")


def _compile(files: Mapping[str, str], flags: list[str], folder: Path) -> Path:
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    sources = [name for name in files if name.endswith(".c")]
    run_compiler(["cc", *flags, *sources, "-o", "library.so"], folder)
    return folder / "library.so"


def run_compiler(arguments: Sequence[str], folder: Path) -> None:
    """In a private folder, which also takes the compiler's own cache."""
    own_cache = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "zig"))
    result = subprocess.run(
        [zig(), *arguments],
        cwd=folder,
        env=os.environ | own_cache,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise IntoneError(
            f"the bundled compiler failed with status {result.returncode}. If the disk and memory are "
            f"not full, please report this:\n{result.stderr[:4000]}"
        )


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
