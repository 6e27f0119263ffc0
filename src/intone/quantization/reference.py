"""The original model in its own runtime, on the samples of a quantized one."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.data import Sample
from intone.errors import IntoneError
from intone.graph import Graph
from intone.graph.executor import Extent, forward
from intone.graph.graph import needed
from intone.importers.onnx.model import OnnxModel
from intone.model import Model
from intone.model.ports import batch_axes
from intone.quantization.calibration.padding_mask import PaddingMask, chunk_of
from intone.quantization.original import graph_of, original_outputs

Outputs = dict[str, Array]


class Original:
    """It can be pickled until it has run.

    One that came quantized runs node by node as it is written, unless it `fuses`: the runtime's own int8
    kernels round otherwise, and can saturate.
    """

    def __init__(
        self, model: Model, source: OnnxModel, threads: int, graph: Graph | None = None, fuses: bool = False
    ) -> None:
        self.source, self.batch = source, source.fixed_batch(batch_axes(model.inputs)) or 1
        self._model, self._threads, self._fuses, self._known = model, threads, fuses, graph

    def feed(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        """One sample, repeated to fill the batch."""
        return {port.name: port.repeated(sample[port.name], self.batch) for port in self._model.inputs}

    def run(self, sample: Sample) -> Outputs:
        """Every output that the quantized model has."""
        session, ports, path = self._session, original_outputs(self._model), self.source.path
        try:
            arrays = session.run([port.name for port in ports], self.feed(sample.arrays))
        except Exception as error:  # its errors share no narrower base
            raise IntoneError(f"{path} does not take the quantized model's inputs: {error}") from None
        outputs = {port.name: port.sample(array, 0) for port, array in zip(ports, arrays, strict=True)}
        for port in ports:
            if not port.trim and outputs[port.name].size != math.prod(
                dims.resolve(port.shape, sample.lengths)
            ):
                raise IntoneError(f'{sample.name}: {path} gives another shape for "{port.name}".')
        if (last := self._model.outputs[-1]).embedding:
            outputs[last.name] = self._embedding(sample, outputs[ports[0].name])
        return outputs

    def run_graph(self, sample: Sample) -> Outputs:
        """The same by the float graph, for a model that its runtime cannot run."""
        graph, lengths = self._graph, sample.lengths
        keeps = {y: graph.producers[y.tensor].inputs[0] for y in graph.outputs if y.masked is not None}
        wanted = [*graph.results, *keeps.values()]
        live = forward(
            graph.nodes, chunk_of(graph, sample), Extent(1, lengths), [x for x in wanted if x.data is None]
        )
        live |= {x: x.at(lengths) for x in wanted if x.data is not None}
        outputs = {}
        for y in graph.outputs:
            reals = np.where(live[keeps[y]], live[y.tensor], y.masked or 0) if y in keeps else live[y.tensor]
            outputs[y.name] = reals.reshape(dims.resolve(y.shape, lengths)).astype(y.dtype)
        return self._model.trimmed(outputs)

    def without_padding(self, sample: Sample, outputs: Outputs, like: Outputs | None = None) -> Outputs:
        """For a tail's outputs, `like` has the model's. Shapes that start alike share the padding."""
        if not self._may_be_padded or not self._mask.paddings:
            return outputs
        part, result = self._mask.part(sample), dict(outputs)
        for y in self._graph.outputs:
            if not (axes := [axis for padding, _ in part.reals for axis in padding.axes.get(y.tensor, ())]):
                continue
            start = (like or outputs)[y.name].shape[: max(axes) + 1]
            for name in outputs if like else [y.name]:
                if result[name] is outputs[name] and outputs[name].shape[: len(start)] == start:
                    result[name] = part.real(y.tensor, outputs[name][None])[0]
        return result

    def _embedding(self, sample: Sample, first: Array) -> Array:
        """In float, from the original's first output."""
        graph = self._graph
        start, end = graph.outputs[0].tensor, graph.outputs[-1].tensor
        nodes = needed([node for node in graph.nodes if node.output is not start], [end])
        live = chunk_of(graph, sample) | {start: first.astype(np.float32)[None]}
        return np.asarray(forward(nodes, live, Extent(1, sample.lengths), [end])[end][0])

    @cached_property
    def _session(self) -> Any:
        return self.source.session(self._threads, self._fuses)

    @cached_property
    def _graph(self) -> Graph:
        return self._known or graph_of(self._model, self.source)

    @cached_property
    def _mask(self) -> PaddingMask:
        return PaddingMask(self._graph)

    @cached_property
    def _may_be_padded(self) -> bool:
        """False where reading the graph, which takes seconds, could change nothing."""
        inputs, outputs = self._model.inputs, self._model.outputs
        lengths = {dim for port in inputs for dim in port.shape} - {1}
        has_rows = any(lengths.intersection(port.shape) for port in outputs)
        return has_rows and (len(inputs) > 1 or not inputs[0].is_real) and self.source.has_softmax
