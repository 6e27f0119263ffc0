"""Samples as the rows of a CSV file, as spreadsheets and data frames write them."""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intone.core.channels import Array
from intone.core.files import open_text
from intone.data.arrays import reading_data
from intone.errors import IntoneError

log = logging.getLogger(__name__)

_DELIMITERS = ";\t,| "  # the first of those that find the most numbers is taken
_SNIFFED_LINES = 30
_LABELS = ("label", "labels")
_ROW_NUMBERS = ("", "unnamed: 0")  # what pandas calls its index

# For each decimal mark, a number with it. Its thousands may be set apart.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?([eE][-+]?\d+)?"
        r"|[-+]?(?i:nan|inf|infinity)"
    )
    for mark, other in (".,", ",.")
}

_Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    where: str
    numbers: Array
    label: int | None


def read_csv(path: Path) -> Iterator[Row]:
    """Titles may precede a header, which may name one column "label" or "labels"."""
    with reading_data(str(path)):
        delimiter = _delimiter(path)
        names, first = _header(path, _lines(path, delimiter))

        def body() -> Iterator[_Line]:
            return (line for line in _lines(path, delimiter) if line[0] >= first)

        mark = _decimal_mark(path, delimiter, body())
        for number, cells in body():
            yield _row(f"{path}, line {number}", cells, names, mark)


def _lines(path: Path, delimiter: str) -> Iterator[_Line]:
    """Those that hold anything, without the empty cells at their ends."""
    with open_text(path, errors="replace") as file:  # the numbers are ASCII in any code page
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def _delimiter(path: Path) -> str:
    with open_text(path, errors="replace") as file:
        start = list(itertools.islice(filter(str.strip, file), _SNIFFED_LINES))

    def numbers(delimiter: str) -> int:
        return sum(_is_number(cell.strip().strip('"')) for line in start for cell in line.split(delimiter))

    return max(_DELIMITERS, key=numbers)


def _header(path: Path, lines: Iterable[_Line]) -> tuple[list[str], int]:
    """The names of the columns, if there are any, and the line at which the samples start."""
    names: list[str] = []
    doubtful: list[_Line] = []  # with both words and numbers: a title, or a sample with a mistake
    for number, cells in lines:
        numbers = list(filter(_is_number, cells))
        counts = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
        if len(numbers) == len(cells):
            if counts and len(cells) > 3 and not names:
                log.warning("%s, line %d: 0, 1, 2, ... is read as a sample, not as a header", path, number)
            return names, next((own for own, others in doubtful if len(others) >= len(cells)), number)
        if counts or not numbers:
            is_header = len(cells) >= len(names) and set(names).isdisjoint(_LABELS)  # units may follow it
            names, doubtful = (
                ([x.lstrip("# ").lower() for x in cells], []) if is_header else (names, doubtful)
            )
        else:
            doubtful.append((number, cells))
    if not doubtful:
        raise IntoneError(f"{path} holds no samples: none of its rows has numbers.")
    return names, max(doubtful, key=lambda line: len(line[1]))[0]


def _decimal_mark(path: Path, delimiter: str, lines: Iterable[_Line]) -> str:
    """That of the first number which can be read in only one way, as 0,5 can and 1,234 cannot."""
    doubt = None
    for number, cells in lines:
        for cell in (cell for cell in cells if "." in cell or "," in cell):
            marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
            if marks and ("," in cell or delimiter == ";"):
                doubt = doubt or (number, cell)
    if doubt:
        raise IntoneError(
            f"{path}, line {doubt[0]}: {doubt[1]!r} may have decimals or thousands, and no other number "
            "shows which. Save it with commas between the numbers and with decimal points."
        )
    return "."


def _row(where: str, cells: Sequence[str], names: Sequence[str], mark: str) -> Row:
    label_column = next((i for i, name in enumerate(names) if name in _LABELS), None)
    if label_column is not None and len(cells) != len(names):
        raise IntoneError(f"{where} has {len(cells)} values, but the header names {len(names)}.")
    numbers = [_number(where, cell, column, mark) for column, cell in enumerate(cells)]
    label = None if label_column is None else numbers.pop(label_column)
    if label is not None and not label.is_integer():
        raise IntoneError(f"{where}: the label {label} is not a class number.")
    is_numbered = len(names) == len(cells) and names[0] in _ROW_NUMBERS
    return Row(where, np.array(numbers[is_numbered:]), None if label is None else int(label))


def _number(where: str, cell: str, column: int, mark: str) -> float:
    match = _NUMBERS[mark].fullmatch(cell)
    if match:
        whole = re.sub(r"[^-+\deE" + mark + "]", "", cell) if match[2] else cell
        return float(whole.replace(",", "."))
    if not cell:
        raise IntoneError(f"{where}: column {column + 1} is empty. Fill it in, or remove the row.")
    if _is_number(cell):
        raise IntoneError(f"{where}: {cell!r} lacks the decimal mark {mark!r} of earlier numbers. Use one.")
    raise IntoneError(
        f"{where}: {cell[:40]!r} is not a number (column {column + 1}). "
        'Keep only the inputs, and class numbers in a column named "label".'
    )
