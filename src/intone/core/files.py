"""Users' paths, and writing so that a failure leaves the earlier file whole."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from intone.core import system
from intone.core.authorship import is_generated
from intone.errors import IntoneError

PathLike = str | os.PathLike[str]

_NO_SAMPLES = (".intone", ".html", ".toml", ".onnx", ".tflite", ".wasm")  # they may lie among samples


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
        name, reason = error.filename or where, error.strerror or error
        if isinstance(error, PermissionError) and error.filename and os.access(error.filename, os.R_OK):
            reason = "Is a directory" if Path(error.filename).is_dir() else reason  # Windows does not say so
        raise IntoneError(f"cannot read {name}: {reason}.") from None
    except MemoryError:
        raise IntoneError(f"{where} needs more memory than this process can get.") from None
    except damage as error:
        raise explain(error) from None


def check_writable(path: PathLike, keep: Iterable[object] = ()) -> None:
    """Refuse an output path now, rather than after minutes of work.

    It must not be one of the paths to `keep`, nor a sample in such a folder, under any of its names.
    """
    path = as_path(path)
    with _writing(path):
        if any(_holds(Path(other), path) for other in keep if isinstance(other, str | os.PathLike)):
            raise IntoneError(f"cannot write {path}: the command also reads it. Choose another name.")
        if path.is_dir():
            raise IntoneError(f"cannot write {path}: it is a folder. Give the name of a file.")
        if not path.parent.is_dir():
            raise IntoneError(
                f"cannot write {path}: the folder {path.parent} does not exist. Create it first."
            )
        if str(path).lower() != os.devnull:
            system.check_name(path)
        system.check_released(path)


def _holds(source: Path, path: Path) -> bool:
    if not path.exists():
        return Path(os.path.realpath(source)) == Path(os.path.realpath(path))
    files = _possible_samples(source, set()) if source.is_dir() else [source]
    return any(file.exists() and file.samefile(path) for file in files)


def _possible_samples(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())  # a link can lead back
    for entry in folder.iterdir() if os.access(folder, os.R_OK | os.X_OK) else ():
        if entry.is_dir() and entry.resolve() not in seen:
            yield from _possible_samples(entry, seen)
        elif entry.suffix.lower() not in _NO_SAMPLES:
            yield entry


def check_replaceable(path: Path, is_ours: Callable[[Path], bool] = is_generated) -> None:
    """For a name that intone chose, and not the user."""
    with _writing(path):
        system.check_name(path)
        if os.path.lexists(path) and (path.is_symlink() or not path.is_file() or not is_ours(path)):
            raise IntoneError(
                f"cannot write {path}: it is there already, and intone did not write it, or it was changed "
                "since. Move it away, or write elsewhere."
            )


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write the file that the user named. An earlier one stays whole until this one is complete."""
    check_writable(path)
    with _writing(path):
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe must not be renamed away
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with _staged(target.parent, lambda _: None) as stage, (stage / target.name).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def staging(folder: Path, check: Callable[[Path], None] = check_replaceable) -> Iterator[Path]:
    """Write several files into `folder`, or none if `check` refuses a place. Other files there stay."""
    with _writing(f"into {folder}"):
        if as_path(folder).exists() and not folder.is_dir():
            raise IntoneError(f"cannot write into {folder}: it is a file. Give the name of a folder.")
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with _staged(folder, check) as stage:
                yield stage
        finally:
            for path in created:
                with suppress(OSError):
                    path.rmdir()  # only if it is empty


@contextmanager
def _staged(folder: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """A folder whose files move into `folder` once all are complete."""
    stage = system.staging_folder(folder)
    try:
        yield stage
        moves = {
            file: folder / file.relative_to(stage) for file in sorted(stage.rglob("*")) if file.is_file()
        }
        for file, place in moves.items():
            check(place)
            if place.exists():
                system.check_released(place)
                system.inherit_access(file, place.stat())
        for place in moves.values():
            place.parent.mkdir(parents=True, exist_ok=True)
        for file, place in moves.items():
            system.replace(file, place)
    finally:
        import shutil  # here, so that a process that runs a bundle starts without it

        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _writing(where: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IntoneError(f"cannot write {where}: {error.strerror}.") from None
