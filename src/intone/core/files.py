"""Users' paths: reading text, and writing so that a failure leaves the earlier file whole."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from intone.errors import IntoneError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        given = " ".join(repr(path).split())[:60]
        advice = (
            "Export it with torch.onnx.export first."
            if hasattr(path, "state_dict")
            else "Give a str or a Path."
        )
        raise IntoneError(f"{given} is not the path of a file. {advice}")
    return Path(path)


@contextmanager
def reading(
    where: object,
    damage: tuple[type[Exception], ...] = (),
    explain: Callable[[Exception], Exception] = IntoneError,
) -> Iterator[None]:
    """Name a file in what goes wrong as it is read. `explain` words the errors that show `damage`."""
    try:
        yield
    except OSError as error:
        raise IntoneError(f"cannot read {error.filename or where}: {error.strerror or error}.") from None
    except MemoryError:
        raise IntoneError(f"{where} needs more memory than this process can get.") from None
    except damage as error:
        raise explain(error) from None


def check_writable(path: PathLike, keep: Iterable[object] = ()) -> None:
    """Refuse an output path now, rather than after minutes of work. It must not be one of those to `keep`."""
    path = as_path(path)
    try:
        if any(isinstance(other, str | Path) and Path(other).resolve() == path.resolve() for other in keep):
            raise IntoneError(f"cannot write {path}: the command also reads it. Choose another name.")
        if path.is_dir():
            raise IntoneError(f"cannot write {path}: it is a folder. Give the name of a file.")
        if not path.parent.is_dir():
            raise IntoneError(
                f"cannot write {path}: the folder {path.parent} does not exist. Create it first."
            )
    except OSError as error:
        raise IntoneError(f"cannot write {path}: {error.strerror}.") from None


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the result there only when it is complete."""
    check_writable(path)
    target = Path(path).resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        if target.exists() and not target.is_file():  # a device or a pipe must not be renamed away
            with target.open("wb") as file:
                yield file
            return
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise IntoneError(f"cannot write {path}: {error.strerror}.") from error
