"""Seeing the shapes of all samples before using any, although they may be read only once."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from intone.core.dtypes import is_numeric
from intone.data.sources import Item
from intone.data.spool import Spool


class Preview:
    """Arrays from memory wait on disk. Those in files stay there."""

    def __init__(self, items: Iterable[Item], spool: Spool) -> None:
        self.shapes: list[dict[str, tuple[int, ...]]] = []
        self._spool = spool
        self._items: list[tuple[Item, dict[str, int]]] = []
        for item in items:
            self.shapes.append({name: tuple(array.shape) for name, array in item.arrays.items()})
            kept, spooled = dict(item.arrays), {}
            for name, array in item.arrays.items():
                if isinstance(array, np.ndarray) and is_numeric(array.dtype):
                    spooled[name] = len(spool)
                    spool.append(kept.pop(name))
            self._items.append((dataclasses.replace(item, arrays=kept), spooled))

    def __iter__(self) -> Iterator[Item]:
        for item, spooled in self._items:
            arrays = {name: self._spool[position] for name, position in spooled.items()}
            yield dataclasses.replace(item, arrays={**item.arrays, **arrays})
