"""Where the links among a model's files may lead."""

import re
from pathlib import Path

_HASH = re.compile("[0-9a-f]{64}")


def belongs(file: Path, folder: Path) -> bool:
    """A model that could name any file could copy it into its quantized weights. Both paths are resolved.

    In Hugging Face's cache, CACHE/REPOSITORY/snapshots/REVISION holds links into REPOSITORY/blobs, which may
    link on to CACHE/blobs. Where `blobs` is itself a link, no resolved path lies in it.
    """
    repositories = (parent.parent for parent in folder.parents if parent.name == "snapshots")
    return file.is_relative_to(folder) or any(
        file.parent == repository / "blobs"
        or (file.parent == repository.parent / "blobs" / file.name[:2] and _HASH.fullmatch(file.name))
        for repository in repositories
    )
