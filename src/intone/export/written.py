"""Writing several files, so that a failure leaves the earlier ones whole."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from intone.core.files import as_path
from intone.errors import IntoneError

Figures = Mapping[str, Mapping[str, str]]  # to write into a file, by the node of the original


@dataclass(frozen=True)
class Written:
    files: Sequence[str]
    target: str | None = None
    flash_bytes: int | None = None  # of constants; code comes on top
    arena_bytes: int | None = None
    notes: Sequence[str] = ()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A private folder, whose files move into `folder` once all are complete. Other files there stay."""
    try:
        if as_path(folder).exists() and not folder.is_dir():
            raise IntoneError(f"cannot write into {folder}: it is a file. Give the name of a folder.")
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(".partial", ".", folder)).absolute()
        try:
            yield stage
            _move(stage, folder)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            for path in created:
                with suppress(OSError):
                    path.rmdir()  # only if it is empty
    except OSError as error:
        raise IntoneError(f"cannot write into {folder}: {error.strerror}.") from None


def _move(stage: Path, folder: Path) -> None:
    moves = {file: folder / file.relative_to(stage) for file in stage.rglob("*") if file.is_file()}
    for place in moves.values():
        if place.is_dir():
            raise IntoneError(f"cannot write {place}: it is a folder. Move it, or write elsewhere.")
        place.parent.mkdir(parents=True, exist_ok=True)
    for file, place in moves.items():
        file.replace(place)
