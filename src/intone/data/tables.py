"""Samples as the rows of a CSV file, as spreadsheets and data frames write them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import webencodings

from intone.core.channels import Array
from intone.data import headers
from intone.data.arrays import reading_data
from intone.errors import IntoneError

_DELIMITERS = ";\t,| "  # the first of those that find the most numbers is taken
_SNIFFED_LINES = 30
_MISSING = frozenset({"na", "n/a", "#n/a", "null", "none", "?"})  # a row of these is no row of units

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


class Table:
    """Its columns come in the order of `columns`, where both have names."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path
        with reading_data(str(path)):
            # The numbers are ASCII in any code page, and escapes keep its names apart.
            text, _ = webencodings.decode(path.read_bytes(), "utf-8", "backslashreplace")
            self._text = text.splitlines(keepends=True)
            self._delimiter = _delimiter(self._text)
            line, self._start = self._preamble(columns)
            if not line and self._has_numbers_for_names(columns):
                line, self._start = next(self._lines(self._start)), self._start + 1
        self._header = line and headers.Header.of(self._where(line[0]), line[1], columns)
        self.columns = tuple(self._header.names[at] for at in self._header.inputs) if self._header else ()

    def __iter__(self) -> Iterator[Row]:
        with reading_data(str(self._path)):
            mark = _decimal_mark(self._path, self._delimiter, self._lines(self._start))
            for number, cells in self._lines(self._start):
                yield _row(self._where(number), cells, self._header, mark)

    def _where(self, number: int) -> str:
        return f"{self._path}, line {number}"

    def _lines(self, start: int = 0) -> Iterator[_Line]:
        """Those that hold anything, without the empty cells at their ends."""
        reader = csv.reader(self._text, delimiter=self._delimiter, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and reader.line_num >= start:
                yield reader.line_num, cells

    def _preamble(self, columns: Sequence[str]) -> tuple[_Line | None, int]:
        """The header among titles and units, if it has a word, and the line at which the samples start."""
        worded: list[_Line] = []
        mixed: list[_Line] = []  # with numbers: a title, a sample with a mistake, or at last a sample
        for number, cells in self._lines():
            numbers = list(filter(_is_number, cells))
            above = next((names for _, names in reversed(worded) if len(names) >= len(cells)), ())
            is_sample = bool(numbers) and all(map(_is_number, _without_index(cells, above)))
            if not is_sample and not (numbers and above) and _may_be_names(cells, numbers, columns):
                worded.append((number, cells))
            else:
                mixed.append((number, cells))
            if is_sample:
                break
        if not mixed:
            raise IntoneError(f"{self._path} holds no samples: none of its rows has numbers.")
        width = max(len(cells) for _, cells in itertools.islice(self._lines(mixed[-1][0]), _SNIFFED_LINES))

        def likelihood(line: _Line) -> tuple[bool, int, int, int]:
            number, names = line
            return len(names) == width, headers.recognized(names, columns), len(set(names)), number

        named = ((number, _names(cells, width)) for number, cells in worded if number < mixed[-1][0])
        header = max(named, key=likelihood, default=None)
        if header and (len(header[1]) >= width or headers.recognized(header[1], columns)):
            return header, next(number for number, _ in mixed if number > header[0])
        samples = (at for at, cells in mixed if len(cells) >= width or not cells[0] or _is_number(cells[0]))
        return None, next(samples, mixed[-1][0])

    def _has_numbers_for_names(self, columns: Sequence[str]) -> bool:
        lines = list(itertools.islice(self._lines(self._start), _SNIFFED_LINES))
        cells = [row for _, row in lines if len(row) == len(lines[0][1]) and all(map(_is_number, row))]
        if lines[0][1] not in cells:
            return False
        mark = _decimal_mark(self._path, self._delimiter, self._lines(self._start))
        cells = [row for row in cells if row is cells[0] or all(map(_NUMBERS[mark].fullmatch, row))]
        where = self._where(self._start)
        rows = np.array([[_number(where, cell, at, mark) for at, cell in enumerate(row)] for row in cells])
        return headers.are_names(where, cells, rows, columns)


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def _delimiter(text: Sequence[str]) -> str:
    start = list(itertools.islice(filter(str.strip, text), _SNIFFED_LINES))

    def numbers(delimiter: str) -> int:
        return sum(_is_number(cell.strip().strip('"')) for line in start for cell in line.split(delimiter))

    return max(_DELIMITERS, key=numbers)


def _may_be_names(cells: Sequence[str], numbers: Sequence[str], columns: Sequence[str]) -> bool:
    if _MISSING.issuperset(map(str.lower, cells)):
        return False
    if not cells[0] and numbers == cells[1:]:  # pandas' index, or a sample that lacks its first number
        wholes = [int(re.split(r"\D", number)[0] or 0) for number in numbers]
        rises = len(wholes) > 2 and wholes == sorted(set(wholes))  # as wavelengths do
        return rises or all(map(str.isdecimal, numbers)) or sorted(numbers) == sorted(columns)
    return (
        not numbers
        or (len(numbers) > 1 and headers.is_unnamed(numbers))
        or headers.recognized(cells, columns) > 0
    )


def _names(cells: Sequence[str], width: int) -> list[str]:
    """numpy.savetxt writes a header after a #, and with whatever delimiter it was typed with."""
    line = " ".join(cells).lstrip("# ")
    splits = (cells, re.split(r"[;\t,|]", line), line.split() if cells[0].startswith("#") else ())
    return [name.lstrip("#").strip() for name in next((x for x in splits if len(x) == width), cells)]


def _without_index(cells: Sequence[str], names: Sequence[str]) -> list[str]:
    return [cell for at, cell in enumerate(cells) if at >= len(names) or not headers.is_index(names[at])]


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


def _row(where: str, cells: Sequence[str], header: headers.Header | None, mark: str) -> Row:
    inputs, label_column = (header.inputs, header.label) if header else (range(len(cells)), None)
    if header and not max([*inputs, label_column or 0]) < len(cells) <= len(header.names):
        raise IntoneError(
            f"{where} has {len(cells)} values, but the header names {len(header.names)}. "
            "Give each column a name and a value."
        )
    numbers = np.array([_number(where, cells[column], column, mark) for column in inputs])
    label = None if label_column is None else _number(where, cells[label_column], label_column, mark)
    if label is not None and not label.is_integer():
        raise IntoneError(f"{where}: the label {label} is not a class number.")
    return Row(where, numbers, None if label is None else int(label))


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
