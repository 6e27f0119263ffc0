"""Widening a model of float16 or bfloat16 to float32, for which ONNX Runtime has every kernel."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir
from onnx_ir import AttributeType, DataType, TensorProtocol, Value

from intone.core.channels import Array

_HALVES = frozenset((DataType.FLOAT16, DataType.BFLOAT16))
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision")


def half_floats(model: onnx_ir.Model) -> frozenset[DataType]:
    """Those of the two types that it names."""
    stated = (_type_in(x) for node in model.graph.all_nodes() for x in node.attributes.values())
    return _HALVES.intersection([*stated, *(value.dtype for value in _values(model))])


def in_float32(model: onnx_ir.Model) -> onnx_ir.Model:
    model = model.clone()
    for value in _values(model):
        if value.const_value is not None:
            value.const_value = _widened(value.const_value)
        if value.dtype in _HALVES:  # a copy shares its types with the original, so none is changed in place
            wide = onnx_ir.TensorType(DataType.FLOAT)
            value.type = wide if isinstance(value.type, onnx_ir.TensorType) else onnx_ir.SequenceType(wide)
    for node in model.graph.all_nodes():
        for x in [x for x in node.attributes.values() if _type_in(x) in _HALVES]:
            is_tensor = x.type == AttributeType.TENSOR
            node.attributes.add(
                onnx_ir.Attr(x.name, x.type, _widened(x.as_tensor()) if is_tensor else int(DataType.FLOAT))
            )
    return model


@dataclass(frozen=True)
class Float32Session:
    """Of a widened model. It takes the arrays that the original does."""

    session: Any

    def run(self, outputs: Sequence[str] | None, feed: Mapping[str, Array]) -> Any:
        halves = [kind.numpy() for kind in _HALVES]
        wide = {name: x.astype(np.float32) for name, x in feed.items() if x.dtype in halves}
        return self.session.run(outputs, {**feed, **wide})


def _values(model: onnx_ir.Model) -> Iterator[Value]:
    for graph in model.graphs():
        yield from (*graph.inputs, *graph.initializers.values(), *(y for node in graph for y in node.outputs))


def _type_in(attribute: onnx_ir.Attr) -> int | None:
    if attribute.type == AttributeType.TENSOR:
        return attribute.as_tensor().dtype
    is_type = attribute.type == AttributeType.INT and attribute.name in _TYPE_ATTRIBUTES
    return attribute.as_int() if is_type else None


def _widened(tensor: TensorProtocol) -> TensorProtocol:
    if tensor.dtype not in _HALVES:
        return tensor
    return onnx_ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)
