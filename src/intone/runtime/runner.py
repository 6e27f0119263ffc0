"""From the caller's arrays to one C call, which runs a whole batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import empty, ndarray

from intone.core.channels import Array
from intone.core.pages import aligned_bytes
from intone.model.input_range import check_ranges
from intone.model.interface import Interface
from intone.model.ports import Batch, Port, checked_codes, has_nan, out_of_range, select
from intone.model.summary import Codes
from intone.runtime.declarations import ffi
from intone.runtime.edges import Edge, describe
from intone.runtime.native import Native

_MOST_PREPARED_CALLS = 1024
_address_of = ffi.from_buffer


@dataclass(frozen=True, slots=True)
class _Call:
    """What follows from the inputs' shapes alone."""

    batch: Batch
    record: Any
    invoke: Callable[[Any, list[Any], Any], int]
    outputs: list[tuple[str, tuple[int, ...], np.dtype[Any]]]
    rearranges: bool  # the caller's arrays differ from C's in layout or type
    workers: frozenset[int]
    workspace_bytes: int
    workspaces: list[Any]
    kept: list[Any]


class Runner:
    """Calls a network on reals, or on codes. Small models take microseconds, so the usual path is short."""

    def __init__(self, model: Interface, native: Native, reals: bool, saturate: bool = True) -> None:
        self._model, self._native = model, native
        self._ports = model.inputs if reals else tuple(port.as_codes() for port in model.inputs)
        every = (*model.summary.inputs.values(), *model.summary.outputs.values())
        wide = [port for port in model.inputs if port.dtype == "int64"]
        self._edges = [
            Edge(_coded(port, codes, saturate), codes, reals and port.is_real, reals and port in wide)
            for port, codes in zip(model.inputs + model.outputs, every, strict=True)
        ]
        inputs, self._outputs = self._edges[: len(model.inputs)], self._edges[len(model.inputs) :]
        self._wanted = [(edge.port.name, edge.dtype) for edge in inputs]
        self._dtypes = [np.dtype(edge.port.dtype) if reals else edge.dtype for edge in self._outputs]
        self._calls: dict[tuple[tuple[int, ...], ...], _Call] = {}

    def __call__(self, inputs: Mapping[str, Any], call: _Call | None = None) -> dict[str, Array]:
        native, arrays, shapes = self._native, [], []
        if type(inputs) is dict and len(inputs) == len(self._wanted):
            for name, dtype in self._wanted:
                array = inputs.get(name)
                if type(array) is not ndarray or array.dtype != dtype or not array.flags.carray:
                    break
                arrays.append(array)
                shapes.append(array.shape)
        if len(arrays) < len(self._wanted) or not arrays:
            arrays = self._converted(inputs)
            shapes = [array.shape for array in arrays]
        call = call or self._calls.get(key := tuple(shapes)) or self._prepare(key)
        if call.workers and not call.workers.isdisjoint(native.pool.sleeping):
            native.pool.wake(call.workers)
        if call.rearranges:
            arrays = list(map(_laid_out, arrays, self._ports, self._edges))
        results = {}
        for name, shape, dtype in call.outputs:
            results[name] = array = empty(shape, dtype)
            arrays.append(array)
        try:
            workspace = call.workspaces.pop()
        except IndexError:
            workspace = ffi.from_buffer("uint8_t[]", aligned_bytes(call.workspace_bytes))
        try:
            status = call.invoke(call.record, [*map(_address_of, arrays)], workspace)
        finally:
            call.workspaces.append(workspace)
        if status:
            self._judge(status, inputs)
        if call.rearranges:
            for edge, dtype in zip(self._outputs, self._dtypes, strict=True):
                results[edge.port.name] = _restored(results[edge.port.name], edge, dtype, call.batch)
        return results

    def _judge(self, status: int, inputs: Mapping[str, Any]) -> None:
        if status == self._native.host.INTONE_CLIPPED:
            return check_ranges(self._model, inputs)
        edge = self._edges[status - 1]
        raise has_nan(edge.port.name) if edge.is_real else out_of_range(edge.port.name, edge.codes)

    def profile(self, inputs: Mapping[str, Any], repeats: int) -> Array:
        """The seconds that each kernel takes within whole runs: the median of so many."""
        call = self._describe(tuple(array.shape for array in self._converted(inputs)))
        times = np.zeros((repeats, self._native.code.kernels), np.int64)
        call.record.apart, call.record.together = 0, 1  # one sample at a time adds to the times
        for row in times:
            call.record.ticks = ffi.cast("int64_t *", row.ctypes.data)
            self(inputs, call)
        return np.asarray(np.median(times, axis=0) / self._native.clock.ticks_per_second)

    def _converted(self, inputs: Mapping[str, Any]) -> list[Array]:
        return list(map(_converted, select(self._ports, inputs), self._edges))

    def _prepare(self, shapes: tuple[tuple[int, ...], ...]) -> _Call:
        if len(self._calls) >= _MOST_PREPARED_CALLS:
            self._calls.clear()
        call = self._calls[shapes] = self._describe(shapes)
        return call

    def _describe(self, shapes: tuple[tuple[int, ...], ...]) -> _Call:
        native, batch = self._native, Batch.of(self._ports, shapes, self._model.summary.guards)
        lengths = ffi.new("int32_t[]", [batch.lengths[symbol] for symbol in native.symbols])
        edges, kept, lane_bytes = describe(self._edges, batch, native.working_bytes(lengths))
        slices = native.slices(batch.lengths)
        record = native.call(edges, len(self._ports), lengths, slices)
        record.samples = batch.count
        outputs = [(edge.port.name, batch.shape(edge.port), edge.dtype) for edge in self._outputs]
        is_batched = all(edge.port.batch_axis is not None for edge in self._outputs)
        record.together = native.samples_together(batch.count, lane_bytes) if is_batched else 1
        record.notes = lane_bytes
        record.lane_bytes = lane_bytes = lane_bytes + native.notes_bytes * (record.together > 1)
        record.apart = native.samples_apart(batch.count, record.together * lane_bytes) if is_batched else 0
        workers = frozenset(range(1, max(min(record.apart, native.threads), native.shares)))
        rearranges = (
            (batch.count != 1 and any(edge.interleaved for edge in self._edges))
            or any(port.code_axes for port in self._ports)
            or self._dtypes != [edge.dtype for edge in self._outputs]
        )
        size = native.workspace_bytes(record.together * lane_bytes * (native.threads if record.apart else 1))
        workspaces = native.workspaces.setdefault(size, [])
        invoke = native.host.intone_call_network if native.is_plain(batch.count) else native.run
        arrays = [edges, lengths, slices, kept]
        return _Call(batch, record, invoke, outputs, rearranges, workers, size, workspaces, arrays)


def _coded(port: Port, codes: Codes, saturate: bool) -> Port:
    """With a calibrated range only where C must watch it. Integers outside the proof are an error anyway."""
    is_watched = not saturate and (port.is_real or port.calibrated != (codes.least, codes.most))
    return replace(port.as_codes(), calibrated=port.calibrated if is_watched else None)


def _converted(given: Any, edge: Edge) -> Array:
    array = edge.port.coerce(given, integers=not edge.is_real)
    if not edge.is_real:
        return checked_codes(edge.port.name, array, edge.codes).astype(edge.dtype, copy=False)
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A"])


def _laid_out(array: Array, port: Port, edge: Edge) -> Array:
    array = array.transpose(port.code_axes) if port.code_axes else array
    return np.ascontiguousarray(edge.separated(array) if edge.interleaved else array)


def _restored(array: Array, edge: Edge, dtype: np.dtype[Any], batch: Batch) -> Array:
    array = edge.joined(array, batch) if edge.interleaved else array
    return array.astype(dtype, order="C", copy=False)
