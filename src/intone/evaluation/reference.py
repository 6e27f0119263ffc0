"""The original ONNX model, run on the samples of a quantized one."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intone.core import dims
from intone.core.channels import Array
from intone.data import Sample
from intone.errors import IntoneError
from intone.evaluation.original import graph_of, original_outputs, source_of
from intone.evaluation.tokens import Tokens, has_tokens
from intone.graph import Graph
from intone.graph.executor import Extent, forward
from intone.importers.onnx.runtime import float_session
from intone.model import Model
from intone.model.ports import batch_axes
from intone.quantization.calibration.padding_mask import chunk_of


class Original:
    """It can be pickled until it has run."""

    def __init__(self, model: Model, path: Path, threads: int) -> None:
        self.source = source_of(model, path)
        self._model, self._path, self._threads, self._outputs = model, path, threads, original_outputs(model)
        self.is_quantized = self.source.is_quantized
        self.batch = self.source.fixed_batch(batch_axes(model.inputs)) or 1

    def feed(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        """One sample, repeated to fill the batch."""
        return {port.name: port.repeated(sample[port.name], self.batch) for port in self._model.inputs}

    @functools.cached_property
    def _session(self) -> Any:
        return float_session(self.source.runnable, str(self._path), self._threads)

    @functools.cached_property
    def _tokens(self) -> Tokens | None:
        return Tokens(self._model, self.source) if has_tokens(self._model, self.source) else None

    @functools.cached_property
    def _graph(self) -> Graph:
        return graph_of(self._model, self.source)

    def _by_runtime(self, session: Any, sample: Sample) -> dict[str, Array]:
        try:
            arrays = session.run([port.name for port in self._outputs], self.feed(sample.arrays))
        except Exception as error:  # its errors share no narrower base
            raise IntoneError(f"{self._path} does not take the quantized model's inputs: {error}") from None
        return {port.name: port.sample(array, 0) for port, array in zip(self._outputs, arrays, strict=True)}

    def _by_nodes(self, sample: Sample) -> dict[str, Array]:
        """In float, a node at a time. ONNX Runtime lacks QONNX, and its own int8 kernels can saturate."""
        graph, ends = self._graph, self._graph.outputs
        live = forward(
            graph.nodes,
            chunk_of(graph, sample),
            Extent(1, sample.lengths),
            [y.tensor for y in ends if y.tensor.data is None],
        )
        outputs = {
            y.name: (live[y.tensor][0] if y.tensor in live else y.tensor.at(sample.lengths)).reshape(
                dims.resolve(y.shape, sample.lengths)
            )
            for y in ends
        }
        counts = {p.name: outputs[p.name].astype(int) for p in self._model.outputs if p.is_count}
        return self._model.trimmed(outputs | counts)

    def run(self, sample: Sample) -> dict[str, Array]:
        """Every output that the quantized model has."""
        ports, last = self._outputs, self._model.outputs[-1]
        outputs = self._by_nodes(sample) if self.is_quantized else self._by_runtime(self._session, sample)
        for port in ports:
            if not port.trim and outputs[port.name].size != math.prod(
                dims.resolve(port.shape, sample.lengths)
            ):
                raise IntoneError(f'{sample.name}: {self._path} gives another shape for "{port.name}".')
        if last.embedding and self._tokens:
            outputs[last.name] = self._tokens.embedding(sample, outputs[ports[0].name])
        return outputs

    def without_padding(self, sample: Sample, outputs: dict[str, Array]) -> dict[str, Array]:
        return self._tokens.without_padding(sample, outputs) if self._tokens else outputs
