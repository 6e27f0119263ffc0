"""Where samples come from: a file, a folder, or an iterable in Python."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone.core.images import ImagePreparation
from intone.data import arrays, images, tables
from intone.errors import IntoneError

log = logging.getLogger(__name__)

_ARRAY_SUFFIXES = (".npz", ".npy", ".csv")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_HIDDEN = (".", "~$", "__MACOSX", "@eaDir")  # and what Office, macOS's zip and network drives leave behind
_FORMATS = "an .npz, .npy or .csv file, a picture, or a folder of those"


@dataclass(frozen=True)
class Item:
    """One or more samples as the user has them: for each input, anything with a shape and rows."""

    name: str
    arrays: Mapping[str, Any]
    labels: Any = None  # one class for all its samples, or an array with one for each
    is_flat: bool = False  # a row of a table, which has no shape of its own
    is_picture: bool = False


@dataclass(frozen=True)
class _Inputs:
    shapes: Mapping[str, Sequence[object] | None]
    integers: bool
    preparation: ImagePreparation
    optional: Collection[str]  # further inputs, which a sample may have

    def only(self, where: object) -> str:
        if len(self.shapes) != 1:
            raise IntoneError(
                f"{where} gives one array, but the model has the inputs {self.listed}. Name each."
            )
        return next(iter(self.shapes))

    @property
    def listed(self) -> str:
        return ", ".join(f'"{name}"' for name in self.shapes)


def read_items(
    source: Any,
    shapes: Mapping[str, Sequence[object] | None],
    preparation: ImagePreparation,
    integers: bool,
    optional: Collection[str] = (),
) -> Iterator[Item]:
    """Reads `source` once, lazily. `integers` says that a picture's pixels go in as they are."""
    inputs = _Inputs({k: x for k, x in shapes.items() if k not in optional}, integers, preparation, optional)
    if isinstance(source, str | os.PathLike):
        return _from_path(Path(source), inputs)
    if isinstance(source, Mapping | np.ndarray):
        return iter([_item("the samples", source, inputs)])
    if not isinstance(source, Iterable):
        raise IntoneError(f"the samples must be an iterable of arrays or dicts, or the path of {_FORMATS}.")
    return (_item(f"sample {index}", given, inputs) for index, given in enumerate(source))


@dataclass(frozen=True)
class Names:
    """What calibration samples show of a model's task."""

    classes: tuple[str, ...]
    columns: tuple[str, ...] = ()


def names_in(source: Any, scores: int | None) -> Names:
    """`scores` is the size of the model's first output, where that is known."""
    classes = class_names(source)
    fits = scores in (None, len(classes)) and not all(map(str.isdecimal, classes))
    return Names(tuple(classes) if fits else ())


def class_names(source: Any) -> list[str]:
    """The subfolders that hold samples, in the order of their labels."""
    if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return []
    return _classes(Path(source), _files(Path(source)))


def _classes(folder: Path, files: Sequence[Path]) -> list[str]:
    return sorted({file.relative_to(folder).parts[0] for file in files if file.parent != folder})


def _files(folder: Path) -> list[Path]:
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        inside = [Path(parent, name) for name in subfolders if not name.startswith(_HIDDEN)]
        around = [own.resolve() for own in (Path(parent), *Path(parent).parents)]
        subfolders[:] = [own.name for own in inside if own.resolve() not in around]  # a link can lead back
        found += [Path(parent, name) for name in names if not name.startswith(_HIDDEN)]
    return sorted(file for file in found if file.suffix.lower() in images.SUFFIXES.union(_ARRAY_SUFFIXES))


def _from_path(path: Path, inputs: _Inputs) -> Iterator[Item]:
    if not path.exists():
        raise IntoneError(f"{path} does not exist. Give {_FORMATS}.")
    if not path.is_dir():
        yield from _from_file(path, inputs, None)
        return
    files = _files(path)
    if not files:
        raise IntoneError(f"{path} holds no samples. Give {_FORMATS}.")
    pictures = [file for file in files if file.suffix.lower() in images.SUFFIXES]
    if 0 < len(pictures) < len(files):
        log.warning(
            "%s: reading its %d pictures, and not its %d other files",
            path,
            len(pictures),
            len(files) - len(pictures),
        )
    classes = _classes(path, files)
    numbered = all(name.isdecimal() for name in classes)
    labels = {name: int(name) if numbered else position for position, name in enumerate(classes)}
    for file in pictures or files:
        yield from _from_file(file, inputs, labels.get(file.relative_to(path).parts[0]))


def _from_file(path: Path, inputs: _Inputs, label: int | None) -> Iterator[Item]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        yield _item(str(path), arrays.read_npz(path), inputs, label)
    elif suffix == ".npy":
        yield _item(str(path), arrays.read_npy(path), inputs, label)
    elif suffix == ".csv":
        name = inputs.only(path)
        for row in tables.read_csv(path):
            yield Item(
                row.where, {name: row.numbers}, label if row.label is None else row.label, is_flat=True
            )
    elif suffix in images.SUFFIXES:
        name = inputs.only(path)
        frame = images.Frame.of(name, inputs.shapes[name])
        picture = images.read_image(path, frame, inputs.preparation, inputs.integers)
        yield Item(str(path), {name: picture}, label, is_picture=True)
    elif suffix in _PICKLES:
        raise IntoneError(f"{path} is a pickle, which is never loaded. Save its arrays with numpy.savez.")
    else:
        raise IntoneError(f"{path} is not a kind of file that holds samples. Give {_FORMATS}.")


def _item(name: str, given: Any, inputs: _Inputs, label: int | None = None) -> Item:
    named = dict(given) if isinstance(given, Mapping) else {inputs.only(name): given}
    labels = label if "labels" in inputs.shapes else named.pop("labels", label)
    from_file = all(isinstance(array, arrays.StoredArray) for array in named.values())
    if from_file and len(named) == len(inputs.shapes) == 1:  # a file's only array, whatever its name
        named = dict(zip(inputs.shapes, named.values(), strict=True))
    if named.keys() - inputs.optional != inputs.shapes.keys():
        found = ", ".join(f'"{key}"' for key in named) or "nothing"
        raise IntoneError(f"{name} has {found}, but the model's inputs are {inputs.listed}.")
    for key, array in named.items():
        try:
            named[key] = array if isinstance(array, arrays.StoredArray) else np.asarray(array)
        except (ValueError, TypeError, RuntimeError) as error:
            hint = " Give the inputs alone, without labels." * isinstance(array, list | tuple)
            raise IntoneError(f'{name}: input "{key}" is not an array ({error}).{hint}') from None
    return Item(name, named, labels)
