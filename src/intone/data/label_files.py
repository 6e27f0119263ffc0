"""Which picture a label belongs to, by their paths."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Generic, TypeVar

from intone.errors import IntoneError

T = TypeVar("T")

_ENDING = re.compile(r"[_\-.](mask|gt|label|seg|target)$", re.IGNORECASE)
_KINDS = ("images", "labels", "masks")  # folders that set the two trees apart


class LabelIndex(Generic[T]):
    """A label has its picture's name, with any suffix. Its subfolders, if it has any, are the picture's."""

    def __init__(self, labels: Iterable[tuple[PurePath, T]]) -> None:
        self._named: dict[str, list[tuple[PurePath, T]]] = {}
        self._owners: dict[PurePath, Path] = {}
        for path, label in labels:
            for name in {path.stem, _ENDING.sub("", path.stem)}:
                self._named.setdefault(name, []).append((path, label))

    def find(self, picture: Path, root: Path) -> T | None:
        """`root` is the folder of the samples. The label's folders outside it may have any names."""
        inside, folders = _folders(picture.relative_to(root)), _folders(picture.absolute())
        fitting = [
            (path, label)
            for path, label in self._named.get(picture.stem, ())
            if _shared(_folders(path), folders) >= min(len(inside), len(_folders(path)))
        ]

        def likeness(path: PurePath) -> tuple[int, bool, bool]:
            return _shared(_folders(path), folders), path.stem == picture.stem, path.name == picture.name

        best = max((likeness(path) for path, _ in fitting), default=None)
        match [(path, label) for path, label in fitting if likeness(path) == best]:
            case [(path, label)]:
                if (owner := self._owners.setdefault(path, picture)) != picture:
                    raise IntoneError(f"the label {path} may be that of {owner} or {picture}. Rename one.")
                return label
            case [(first, _), (second, _), *_]:
                raise IntoneError(f"{picture} has the labels {first} and {second}. Keep one.")
        return None


def _folders(path: PurePath) -> list[str]:
    """The innermost first."""
    return [name for name in reversed(path.parent.parts) if name.lower() not in _KINDS]


def _shared(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
