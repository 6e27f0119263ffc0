"""Samples from files, folders and iterables."""

from intone.data.preview import Preview
from intone.data.samples import Sample, Slot, split
from intone.data.sources import Item, class_names, read_items
from intone.data.spool import Spool

__all__ = ["Item", "Preview", "Sample", "Slot", "Spool", "class_names", "read_items", "split"]
