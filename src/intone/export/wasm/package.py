"""What makes a folder of exported files a package for npm."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from intone.core.authorship import stamp
from intone.core.files import check_replaceable
from intone.errors import IntoneError

TYPES_SUFFIX = ".d.mts"
_MANIFEST = "package.json"


def beside_loader(file: Path) -> str:
    """The URL of a file, in the one spelling by which bundlers know to take it along."""
    path = quote(file.name, safe="", errors="surrogateescape")
    return f'new URL("./{path}", import.meta.url)'


def write_manifest(stage: Path, module: Path, files: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The files that it adds to these, and the notes to print. A package.json of the user's stays."""
    manifest = module.with_name(_MANIFEST)
    try:
        check_replaceable(manifest)
    except IntoneError:
        return [], [f"{manifest} is yours, or was edited, so it stays as it is"]
    loader, types = (f"./{module.stem}{suffix}" for suffix in (".mjs", TYPES_SUFFIX))
    paths = [f"./{file.name}" for file in files]
    # The ending keeps it apart from Node's own modules, of which `net` is one.
    name = f"{module.stem.lower().replace('_', '-')}-model"
    fields = {
        "name": name,
        "version": "1.0.0",
        "description": "A neural network in integers, as WebAssembly.",
        "type": "module",
        "types": types,
        "exports": {".": {"types": types, "default": loader}} | {x: x for x in paths if x != types},
        "files": [file.name for file in files],
        "sideEffects": False,
    }
    # The stamp is the first field, so it brings the opening brace.
    (stage / _MANIFEST).write_bytes(f"{json.dumps(fields, indent=2)}\n".removeprefix("{\n").encode())
    stamp(stage / _MANIFEST)
    return [manifest], [f"npm can install the folder, as the package {name}"]
