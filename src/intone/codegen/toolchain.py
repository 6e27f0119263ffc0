"""The bundled C compiler."""

import importlib.util
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from intone.core.progress import status
from intone.core.system import executable
from intone.errors import IntoneError


def zig() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise IntoneError("the bundled compiler is missing. Install it with: pip install ziglang")
    return Path(spec.origin).with_name(executable("zig"))


@status.during("Compiling")
def run_compiler(arguments: Sequence[str], folder: Path) -> None:
    """In a private folder, which also takes the compiler's own cache."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "zig"))
    result = subprocess.run(
        [zig(), *arguments],
        cwd=folder,
        env=os.environ | caches,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise IntoneError(
            f"the bundled compiler failed with status {result.returncode}. If the disk and memory are "
            f"not full, please report this:\n{result.stderr[:4000]}"
        )
