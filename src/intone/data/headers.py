"""Which line of a table names its columns, and which of those columns the model takes, in what order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.errors import IntoneError

_LABELS = ("label", "labels")
_INDEX = re.compile(r"|index|unnamed:[\d.]+")  # what pandas calls its index
_WHOLE = re.compile(r"-?\d+")
_FEW_ROWS = 4  # fewer do not show what a sample looks like
_MANY_COLUMNS = 10  # so many numbers are not in order by chance


def plain(name: str) -> str:
    """A name without what two spellings of it differ in."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(plain(name)))


def is_unnamed(names: Sequence[str]) -> bool:
    """Pandas numbers the columns that have no names."""
    return all(name == str(position) for position, name in enumerate(names))


def recognized(names: Sequence[str], columns: Sequence[str]) -> int:
    """How many of the words are names that a header is expected to have."""
    known = {*_LABELS, *(plain(name) for name in columns if any(map(str.isalpha, name)))}
    return sum(plain(name) in known for name in names) + is_index(names[0])


def are_names(where: str, cells: Sequence[Sequence[str]], rows: Array, columns: Sequence[str]) -> bool:
    """Whether the first of these rows of numbers is a header, such as 0,1,2 or wavelengths."""
    first, *below = cells
    if not is_unnamed(columns) and sorted(first) == sorted(columns):
        return True
    steps = np.diff(rows)
    in_order = np.abs(np.sign(steps).sum(1)) >= max(len(first) - 1, 2)
    is_alone = len(first) >= _MANY_COLUMNS and not in_order[1:].any()
    # Pandas writes each float with a point, and no header with one.
    whole = np.array([[bool(_WHOLE.fullmatch(cell)) for cell in row] for row in cells])
    floats = whole[0] & ~whole[1:].any(0)
    if is_unnamed(first) and below:
        is_sure = floats.any() or is_alone
    elif len(below) < _FEW_ROWS:
        return False
    elif floats.all() and (in_order[0] or is_unnamed(sorted(first, key=int))):
        is_sure = True
    elif in_order[0] and (is_alone or rows[0].min() > rows[1:].max()):
        is_sure = False
    else:
        return False
    if not is_sure:
        raise IntoneError(
            f"{where}: {_listed(first, 3)} may be a header or a sample. "
            "Remove the line if it is a header; if not, put a line of names above it."
        )
    return True


@dataclass(frozen=True)
class Header:
    names: Sequence[str]
    inputs: list[int]  # the positions of the model's columns, in its order
    label: int | None

    @staticmethod
    def of(where: str, names: Sequence[str], columns: Sequence[str]) -> "Header":
        """`columns` are the model's. Where it or the table has no names, they go by position."""
        labels = [at for at, name in enumerate(names) if plain(name) in _LABELS]
        inputs = [at for at, name in enumerate(names) if at not in labels and not is_index(name)]
        found = [names[at] for at in inputs]
        is_exact = sorted(found) == sorted(columns)
        by_name = is_exact or not (is_unnamed(found) or is_unnamed(columns))
        spelled = plain if by_name and not is_exact else str  # "T" and "t" may be two columns
        keys, wanted = (list(map(spelled, some)) for some in (found, columns))
        for key, count in Counter(keys + ["label"] * len(labels)).items():
            if count > 1:
                raise IntoneError(f'{where}: {count} columns are named "{key}". Give each a name of its own.')
        if by_name and sorted(keys) != sorted(wanted):
            missing = [columns[at] for at in _lacking(wanted, keys)]
            extra = [found[at] for at in _lacking(keys, wanted)]
            raise IntoneError(
                f"{where}: the columns differ from those of the first table, or of calibration. "
                f"Missing: {_listed(missing)}. Unknown: {_listed(extra)}. Rename, add or remove them."
            )
        positions = dict(zip(keys, inputs, strict=True))
        return Header(
            names, [positions[key] for key in wanted] if by_name else inputs, next(iter(labels), None)
        )


def _lacking(keys: Sequence[str], others: Sequence[str]) -> list[int]:
    surplus = Counter(keys) - Counter(others)
    return [at for at, key in enumerate(keys) if key in surplus]


def _listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join([*(f'"{name}"' for name in names[:most]), *(["..."] if names[most:] else [])]) or "none"
