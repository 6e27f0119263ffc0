"""Samples from files, folders and iterables."""

from intone.data.classes import Numbering, label_numbers, numberings
from intone.data.headers import plain
from intone.data.preview import Preview
from intone.data.samples import Sample, Slot, split
from intone.data.sources import Item, Names, class_names, names_in, read_items
from intone.data.spool import Spool

__all__ = [
    "Item",
    "Names",
    "Numbering",
    "Preview",
    "Sample",
    "Slot",
    "Spool",
    "class_names",
    "label_numbers",
    "names_in",
    "numberings",
    "plain",
    "read_items",
    "split",
]
