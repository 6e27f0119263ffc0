"""Where samples come from: a file, a folder, or an iterable in Python."""

import dataclasses
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.core.images import ImagePreparation
from intone.data import arrays, classes, headers, images, recordings, tables
from intone.errors import IntoneError

log = logging.getLogger(__name__)

_ARRAY_SUFFIXES = (".npz", ".npy", ".csv")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_HIDDEN = (".", "~$", "__MACOSX", "@eaDir")  # and what Office, macOS's zip and network drives leave behind
_FORMATS = "an .npz, .npy or .csv file, a picture, a recording, or a folder of those"
_SUFFIXES = images.SUFFIXES | recordings.SUFFIXES | set(_ARRAY_SUFFIXES)
_PADDING_MASKS = ("pixel_mask", "attention_mask")  # the inputs that Transformers puts beside pixels and sound
_PART = "(train|test|val|valid|eval|true)"
_LABELS = re.compile(f"{_PART}?(y|targets?|(?P<of_classes>labels?|class)){_PART}?")


@dataclass(frozen=True)
class Item:
    """One or more samples as the user has them: for each input, anything with a shape and rows."""

    name: str
    arrays: Mapping[str, Any]
    labels: Any = None  # one class for all its samples, or an array with one for each
    is_flat: bool = False  # a row of a table, which has no shape of its own
    placement: images.Placement | None = None  # of a picture
    sample_rate: int | None = None  # of a recording, in Hz


@dataclass(frozen=True)
class _Inputs:
    shapes: Mapping[str, Sequence[object] | None]
    integers: bool
    preparation: ImagePreparation
    optional: Collection[str]  # further inputs, which a sample may have
    columns: Sequence[str]
    sample_rate: int | None

    def only(self, where: object) -> str:
        if len(self.shapes) != 1:
            raise IntoneError(
                f"{where} gives one array, but the model has the inputs {self.listed}. Name each."
            )
        return next(iter(self.shapes))

    def signal(self, where: object) -> str:
        """The input that takes a picture or a recording."""
        names = [name for name in self.shapes if name not in _PADDING_MASKS]
        return names[0] if len(names) == 1 else self.only(where)

    def unmasked(self, name: str, batch: Array, sides: Sequence[int]) -> dict[str, Array]:
        """The batch for that input, and masks that hide nothing of it. Their open axes get these sizes."""
        given = {name: batch}
        for mask in self.shapes.keys() - {name}:
            declared = list(self.shapes[mask] or sides)[-len(sides) :]
            sizes = (a if isinstance(a, int) else b for a, b in zip(declared, sides, strict=False))
            given[mask] = np.ones((len(batch), *sizes), np.int64)
        return given

    @property
    def listed(self) -> str:
        return ", ".join(f'"{name}"' for name in self.shapes)


def read_items(
    source: Any,
    shapes: Mapping[str, Sequence[object] | None],
    preparation: ImagePreparation,
    integers: bool,
    optional: Collection[str] = (),
    columns: Sequence[str] = (),
    numbering: classes.Numbering | None = None,
    sample_rate: int | None = None,
) -> Iterator[Item]:
    """Reads `source` once, lazily. `integers` says that a picture's pixels go in as they are.

    Tables are matched to `columns`, or else to the first with names. `numbering` labels subfolders.
    Recordings are converted to `sample_rate`. Without it, they must all have one rate.
    """
    needed = {name: shape for name, shape in shapes.items() if name not in optional}
    inputs = _Inputs(needed, integers, preparation, optional, columns, sample_rate)
    if isinstance(source, str | os.PathLike):
        return _from_path(Path(source), inputs, numbering or {})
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
    """`scores` is the size of the model's first output, where that is known.

    Subfolders name the classes if there is one for each, and no doubt about their order.
    """
    if not isinstance(source, str | os.PathLike):
        return Names(())
    folders, path = class_names(source), Path(source)
    is_clear = scores in (None, len(folders)) and len(classes.numberings(folders, len(folders))) == 1
    columns = _columns(_samples_among(files_in(path)) if path.is_dir() else [path], ())
    return Names(tuple(folders) if is_clear and not headers.is_unnamed(folders) else (), columns)


def class_names(source: Any) -> list[str]:
    """The subfolders that hold samples, in alphabetical order."""
    if not (isinstance(source, str | os.PathLike) and (folder := Path(source)).is_dir()):
        return []
    files = _samples_among(files_in(folder))
    return sorted({file.relative_to(folder).parts[0] for file in files if file.parent != folder})


def _columns(files: Sequence[Path], columns: Sequence[str]) -> tuple[str, ...]:
    """These, or else those of the first table that has names."""
    for file in files:
        if file.suffix.lower() == ".csv" and headers.is_unnamed(columns):
            columns = tables.Table(file, columns).columns or columns
    return tuple(columns)


def files_in(folder: Path, suffixes: Collection[str] = _SUFFIXES) -> list[Path]:
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        inside = [Path(parent, name) for name in subfolders if not name.startswith(_HIDDEN)]
        around = [outer.resolve() for outer in (Path(parent), *Path(parent).parents)]
        subfolders[:] = [
            inner.name for inner in inside if inner.resolve() not in around
        ]  # a link can lead back
        found += [Path(parent, name) for name in names if not name.startswith(_HIDDEN)]
    # By their parts, since Windows compares paths without case, and the order of samples can change a model.
    return sorted((file for file in found if file.suffix.lower() in suffixes), key=lambda file: file.parts)


def _samples_among(files: list[Path]) -> list[Path]:
    """Tables and arrays beside pictures are notes about them. Beside recordings they are features."""
    if pictures := [file for file in files if file.suffix.lower() in images.SUFFIXES]:
        return pictures
    sounds = [file for file in files if file.suffix.lower() in recordings.SUFFIXES]
    others = [file for file in files if file.suffix.lower() not in recordings.SUFFIXES]
    return sounds if sounds and all(map(_lists_recordings, others)) else others


def _lists_recordings(file: Path) -> bool:
    """As a data set's metadata.csv does."""
    if file.suffix.lower() != ".csv":
        return False
    with arrays.reading_data(str(file)):
        text = file.read_bytes().lower()
    return any(suffix.encode() in text for suffix in recordings.SUFFIXES)


def _from_path(path: Path, inputs: _Inputs, numbering: classes.Numbering) -> Iterator[Item]:
    if not path.exists():
        raise IntoneError(f"{path} does not exist. Give {_FORMATS}.")
    if not path.is_dir():
        yield from _from_file(path, inputs, None)
        return
    files = files_in(path)
    if not (samples := _samples_among(files)):
        raise IntoneError(f"{path} holds no samples. Give {_FORMATS}.")
    if others := len(files) - len(samples):
        suffix = samples[0].suffix.lower()
        kind = "pictures" if suffix in images.SUFFIXES else f"{suffix} files"
        log.warning("%s: reading its %d %s, and not its %d other files", path, len(samples), kind, others)
    inputs = dataclasses.replace(inputs, columns=_columns(samples, inputs.columns))
    rate = None
    for file in samples:
        for item in _from_file(file, inputs, numbering.get(file.relative_to(path).parts[0])):
            if (rate := rate or item.sample_rate) != item.sample_rate:
                raise IntoneError(
                    f"{file} is sampled at {item.sample_rate} Hz, and {samples[0]} at {rate} Hz. "
                    "Quantize with --sample-rate and the rate that the model was trained on."
                )
            yield item


def _from_file(path: Path, inputs: _Inputs, label: int | None) -> Iterator[Item]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        yield _item(str(path), arrays.read_npz(path), inputs, label)
    elif suffix == ".npy":
        yield _item(str(path), arrays.read_npy(path), inputs, label)
    elif suffix == ".csv":
        name = inputs.only(path)
        for row in tables.Table(path, inputs.columns):
            yield Item(
                row.where, {name: row.numbers}, label if row.label is None else row.label, is_flat=True
            )
    elif suffix in images.SUFFIXES:
        name = inputs.signal(path)
        frame = images.Frame.of(name, inputs.shapes[name])
        picture, placement = images.read_image(path, frame, inputs.preparation, inputs.integers)
        sides = picture.shape[1:] if frame.channels_first else picture.shape[:2]
        given = inputs.unmasked(name, picture[None], sides)
        given[name] = picture if len(inputs.shapes[name] or ()) == 3 else picture[None]
        yield Item(str(path), given, label, placement=placement)
    elif suffix in recordings.SUFFIXES:
        name = inputs.signal(path)
        sound, rate = recordings.read_recording(path, inputs.sample_rate)
        batch = recordings.as_samples(path, sound, name, inputs.shapes[name], inputs.integers)
        yield Item(str(path), inputs.unmasked(name, batch, [max(batch.shape[1:])]), label, sample_rate=rate)
    elif suffix in _PICKLES:
        raise IntoneError(f"{path} is a pickle, which is never loaded. Save its arrays with numpy.savez.")
    else:
        raise IntoneError(f"{path} is not a kind of file that holds samples. Give {_FORMATS}.")


def _item(name: str, given: Any, inputs: _Inputs, label: int | None = None) -> Item:
    named = dict(given) if isinstance(given, Mapping) else {inputs.only(name): given}
    found = ", ".join(f'"{key}"' for key in named) or "nothing"
    spare = (key for key in named if key not in inputs.shapes and key not in inputs.optional)
    matches = {key: match for key in spare if (match := _LABELS.fullmatch(headers.plain(str(key))))}
    labels = None
    if len(matches) == 1 and len(named) > 1:
        ((key, match),) = matches.items()
        labels = _class_numbers(_array(name, key, named.pop(key)), bool(match["of_classes"]))
    from_file = all(isinstance(array, arrays.StoredArray) for array in named.values())
    if from_file and len(named) == len(inputs.shapes) == 1:  # a file's only array, whatever its name
        named = dict(zip(inputs.shapes, named.values(), strict=True))
    if named.keys() - inputs.optional != inputs.shapes.keys():
        raise IntoneError(f"{name} has {found}, but the model's inputs are {inputs.listed}.")
    return Item(
        name, {key: _array(name, key, x) for key, x in named.items()}, label if labels is None else labels
    )


def _array(name: str, key: str, given: Any) -> Any:
    try:
        return given if isinstance(given, arrays.StoredArray) else np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        hint = " Give the inputs alone, without labels." if isinstance(given, list | tuple) else ""
        raise IntoneError(f'{name}: input "{key}" is not an array ({error}).{hint}') from None


def _class_numbers(given: Any, of_classes: bool) -> Any:
    """Of one-hot rows too. Unless its name speaks of classes, it may be a regression's target: no label."""
    if len(given.shape) <= 2 and given.dtype.kind in "biuf":
        labels = np.asarray(given)
        if labels.ndim < 2 or labels.shape[1] == 1:
            return labels if of_classes or (labels == np.rint(labels)).all() else None
        if labels.size and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            return labels.argmax(1)
    return given if of_classes else None
