"""Where each build system wants a project's files."""

import re
from pathlib import Path

from intone.errors import IntoneError, suggestion

_FLAT = {"{name}.h": "net.h", "{name}.c": "net.c", "selftest.c": "selftest.c"}
# For each file, its template.
_LAYOUTS = {
    "make": {**_FLAT, "Makefile": "Makefile"},
    "cmake": {**_FLAT, "CMakeLists.txt": "cmake/CMakeLists.txt"},
    "zephyr": {
        **_FLAT,
        **{f"zephyr/{x}": f"zephyr/{x}" for x in ("module.yml", "CMakeLists.txt", "Kconfig")},
    },
    "arduino": {
        "library.properties": "arduino/library.properties",
        "src/{name}.h": "net.h",
        "src/{name}.c": "arduino/net.c",
        "examples/Run/Run.ino": "arduino/Run.ino",
        "examples/Check/Check.ino": "arduino/Check.ino",
        "examples/Check/selftest.c": "arduino/selftest.c",
    },
}


def layout(build: str | None, name: str, folder: Path) -> dict[str, str]:
    """Each file's path in the folder, and its template."""
    if build is not None and build not in _LAYOUTS:
        raise IntoneError(f'--build cannot be "{build}".{suggestion(build, list(_LAYOUTS))}')
    if build == "arduino":
        _check_for_arduino(name, folder.resolve().name)
    return {file.format(name=name): f"{source}.j2" for file, source in _LAYOUTS[build or "make"].items()}


def _check_for_arduino(name: str, folder: str) -> None:
    if name.lower().startswith("arduino"):
        raise IntoneError(f"--name cannot be {name!r}: Arduino keeps such names for its own. Try wake_word.")
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{,62}", folder):
        raise IntoneError(
            f"an Arduino library's folder cannot be named {folder[:80]!r}: it must be an ASCII letter or "
            f"digit and then those, underscores, dots or dashes, up to 63 in all. Try -o {name}."
        )
