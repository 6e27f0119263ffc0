"""The float rest of a model that was cut, joined to its integer body."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir

from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.errors import IntoneError
from intone.importers.onnx.cut import outputs_at, tail_of
from intone.importers.onnx.model import OnnxModel
from intone.model import Interface, Model, Port
from intone.model.ports import Batch, Trim, batch_axes
from intone.quantization.original import original_outputs


class Tail:
    """ONNX Runtime runs it, one sample at a time. It can be pickled until then."""

    def __init__(self, model: Interface, source: OnnxModel, batch: int | None = None) -> None:
        known = {port.name: port for port in (*model.inputs, *model.outputs)}
        if source.shapes.keys() - known.keys() or not source.shapes.keys() & model.summary.outputs.keys():
            raise IntoneError(
                f"{source.path} is not this model's tail: it takes {sorted(source.shapes)}, and the model "
                f"gives {sorted(model.summary.outputs)}. Make both with: intone quantize --cut ... --tail ..."
            )
        self._source, self._inputs = source, [known[name] for name in source.shapes]
        self._batch = batch or source.fixed_batch(batch_axes(self._inputs)) or 1
        longest, shorter = (self._output_values(model, less) for less in (0, 1))
        self.outputs = tuple(map(self._port, source.outputs, longest, shorter))

    @staticmethod
    def of(model: Model, whole: OnnxModel) -> "Tail":
        """The rest of the model's original."""
        rest = tail_of(whole, [port.name for port in original_outputs(model)])
        return Tail(model, rest, whole.fixed_batch(batch_axes(model.inputs)))

    def run(self, inputs: Mapping[str, Array], body: Mapping[str, Array]) -> dict[str, Array]:
        """From one sample's inputs and the body's outputs."""
        known = {**inputs, **body}
        feed = {p.name: p.repeated(known[p.name].astype(p.dtype), self._batch) for p in self._inputs}
        session = self._session
        try:
            arrays = session.run(None, feed)
        except Exception as error:  # its errors share no narrower base
            raise IntoneError(f"{self._source.path} fails on the model's outputs: {error}") from None
        return {port.name: port.sample(array, 0) for port, array in zip(self.outputs, arrays, strict=True)}

    @functools.cached_property
    def _session(self) -> Any:
        return self._source.session(threads=1)

    def _output_values(self, model: Interface, less: int) -> list[onnx_ir.Value]:
        """With the shapes that they have where each open dimension is this much below its bound."""
        lengths = {symbol: max(bound - less, 1) for symbol, bound in model.summary.symbols.items()}
        shapes = {
            port.name: Batch(self._batch, lengths).shape(port) for port in self._inputs if not port.trim
        }
        return outputs_at(self._source, shapes)

    def _port(self, name: str, value: onnx_ir.Value, shorter: onnx_ir.Value) -> Port:
        """An axis whose size depends on the sample is described as one with spare rows."""
        where = f'the output "{name}" of {self._source.path}'
        if not isinstance(value.type, onnx_ir.TensorType) or value.type.dtype == onnx_ir.DataType.STRING:
            raise IntoneError(f"{where} is no tensor of numbers. Run the tail with ONNX Runtime yourself.")
        sizes, others = (list(y.shape) if y.shape is not None else [None] for y in (value, shorter))
        varying = [i for i, n in enumerate(sizes) if not isinstance(n, int) or [n] != others[i : i + 1]]
        has_batch = any(port.batch_axis is not None for port in self._inputs)
        is_batched = has_batch and sizes[:1] == [self._batch] and 0 not in varying
        if self._batch > 1 and not is_batched:
            raise IntoneError(
                f"{where} mixes a fixed batch of {self._batch}. Export the model with a batch of one."
            )
        shape = [n if isinstance(n, int) and (i or not is_batched) else 1 for i, n in enumerate(sizes)]
        trim = Trim(varying[0], f"{name}.count") if varying else None
        dtype: Any = np.dtype(value.type.dtype.numpy()).name
        return Port(name, dtype, tuple(shape), 0 if is_batched else None, Encoding(1.0), trim=trim)
