"""Describing a call's inputs and outputs to the C code that converts them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.pages import aligned
from intone.model.input_range import harmless_loss
from intone.model.ports import Batch, Port
from intone.model.summary import Codes
from intone.runtime.declarations import ffi

_TYPES = ("uint8", "int8", "uint16", "int16", "int32", "int64")  # as host.h numbers them
_LONG_RUN = 256  # elements over which a vector loop pays


@dataclass(frozen=True)
class Edge:
    """An input or an output as C takes it: in the layout of its codes, with samples one after another."""

    port: Port
    codes: Codes
    is_real: bool
    is_wide: bool  # the caller has int64, as tokenizers give, whatever the type of its codes

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.is_real else np.int64 if self.is_wide else self.codes.dtype)

    @property
    def interleaved(self) -> bool:
        """Whether a long axis comes before the batch axis, so that samples do not follow one another."""
        return any(dim != 1 for dim in self.port.shape[: self.port.batch_axis or 0])

    def separated(self, array: Array) -> Array:
        """The caller's batch with a new first axis that counts the samples."""
        axis = self.port.batch_axis or 0
        split = (*array.shape[:axis], -1, dims.most(self.port.shape[axis]), *array.shape[axis + 1 :])
        return np.moveaxis(array.reshape(split), axis, 0) if array.size else array

    def joined(self, array: Array, batch: Batch) -> Array:
        """The inverse: `array` has the batch's shape, but holds whole samples one after another."""
        samples = array.reshape(batch.count, *dims.resolve(self.port.shape, batch.lengths))
        return np.moveaxis(samples, 0, self.port.batch_axis or 0).reshape(array.shape)


def describe(edges: Sequence[Edge], batch: Batch, offset: int) -> tuple[Any, list[Array], int]:
    """The C array of `intone_edge`, the arrays that it points into, and where codes end that start there."""
    records, kept = ffi.new("intone_edge[]", len(edges)), []
    for record, edge in zip(records, edges, strict=True):
        shape, encoding = dims.resolve(edge.port.shape, batch.lengths), edge.port.encoding
        record.type, record.is_real = _TYPES.index(edge.codes.dtype), edge.is_real
        record.count, record.offset = math.prod(shape), offset
        offset += aligned(record.count * np.dtype(edge.codes.dtype).itemsize)
        record.stride = 0 if edge.port.batch_axis is None else record.count * edge.dtype.itemsize
        record.is_wide, record.least, record.most = edge.is_wide, edge.codes.least, edge.codes.most
        record.harmless = math.inf
        if edge.port.calibrated:
            low, high = edge.port.calibrated
            record.centre, record.radius = (low + high) / 2, (high - low) / 2
            record.harmless = harmless_loss(edge.port, record.count)
        if not edge.is_real:
            continue
        axis = encoding.axis
        count, run = (1, record.count) if axis is None else (shape[axis], math.prod(shape[axis + 1 :]))
        short = axis is not None and run < _LONG_RUN  # then each element gets an entry, over some periods
        entries = (
            np.arange(count * run * -(-_LONG_RUN // (count * run))) // run if short else np.arange(count)
        )
        record.run, record.period = 0 if short else run, len(entries)
        record.low, record.high = edge.codes.least, edge.codes.most
        record.ties_away = edge.port.ties == "away"
        before, after = encoding.split_zero_point()
        for name, ctype, array in (
            ("divisor", "float", encoding.scale),
            ("before", "float", before),
            ("after", "float", after),
            ("scale", "double", encoding.scale),
            ("zero_point", "double", encoding.zero_point),
        ):
            with np.errstate(over="ignore"):
                kept.append(channels.spread(array, count)[entries % count].astype(ctype[0]))
            setattr(record, name, ffi.cast(f"{ctype} *", kept[-1].ctypes.data))
    return records, kept, offset
