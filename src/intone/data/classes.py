"""Which of a model's classes a subfolder may stand for."""

import re
from collections.abc import Sequence

Numbering = dict[str, int]  # the class of each subfolder. A stray one has none.


def label_numbers(labels: Sequence[str]) -> list[int]:
    """What an output gives for each label: the label if all are whole numbers, and else its position."""
    are_whole = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in labels)
    return [int(label) if are_whole else position for position, label in enumerate(labels)]


def numberings(folders: Sequence[str], count: int) -> list[Numbering]:
    """The different ways in which a training script may have given these `count` classes their numbers."""
    found = []
    numbers = _numbers(folders)
    # torchvision and Keras sort names as text, which puts 10 before 2 unless it is written 02.
    is_padded = any(re.match(r"\D*0\d", name) for name in numbers)
    for first in (0, 1):
        classes = range(first, first + count)
        if numbers and all(number in classes for number in numbers.values()):
            for order in (classes, classes if is_padded else sorted(classes, key=str)):
                found.append({name: order.index(number) for name, number in numbers.items()})
    if len(folders) == count:
        for names in (sorted(folders), sorted(folders, key=_natural)):
            found.append({name: position for position, name in enumerate(names)})
    return [numbering for at, numbering in enumerate(found) if numbering not in found[:at]]


def _numbers(folders: Sequence[str]) -> dict[str, int]:
    """Of names such as 3, class3 or 3_cat, if at least half of the folders are named in one such way."""
    families: dict[str, dict[str, int]] = {}
    for name in folders:
        if match := re.match(r"(\D*)(\d+)", name):
            families.setdefault(match[1], {})[name] = int(match[2])
    numbers = max(families.values(), key=len, default={})
    return numbers if 2 * len(set(numbers.values())) >= len(folders) else {}


def _natural(name: str) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
