"""Taking dynamic quantization out of a model, which leaves one that is quantized in its weights alone.

The original finds a scale for a whole tensor in float, at each run. That is noise, not part of the function
that was trained. So each product gets the activations from before it, and intone calibrates those.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir
from onnx_ir import Node, Value
from onnx_ir.passes import common

from intone.core.channels import Array
from intone.importers.onnx.node import MICROSOFT

_QUANTIZER = "DynamicQuantizeLinear"
_MOVEMENTS = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Gather", "MaxPool")
_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_MOST_INPUTS = 12

Inputs = Sequence[Value | None]


class _NoMatchError(Exception):
    """The node stays as it is."""


class _Rewrite:
    """The nodes that take the place of one."""

    def __init__(self, node: Node) -> None:
        self.node, self.made = node, list[Node]()
        self.inputs: Inputs = (*node.inputs, *[None] * _MOST_INPUTS)

    def add(self, op: str, *inputs: Value | None, like: Node | None = None, **attributes: Any) -> Value:
        """It has the name and the attributes of the node that it is `like`."""
        domain = MICROSOFT if op in ("DequantizeLinear", "Attention") else ""  # per axis at any opset
        count = len(self.node.outputs) if like is self.node else 1
        name = f"{self.node.outputs[0].name}/{op}{len(self.made)}"
        node = onnx_ir.node(
            op,
            inputs,
            like.attributes if like else attributes,
            domain=domain,
            outputs=[Value(name=f"{name}:{position}") for position in range(count)],
            name=like.name if like else name,
        )
        self.made.append(node)
        return node.outputs[0]

    def reals(self, codes: Value | None, scale: Value | None, zero: Value | None) -> Value:
        """What was quantized at run time, or else the codes dequantized along their last axis."""
        if quantizer := _quantizer(codes):
            if (scale, zero) != tuple(quantizer.outputs[1:]):
                raise _NoMatchError
            return self._unrounded(codes)
        if _constant(scale).ndim > 1:  # it may broadcast in another way
            raise _NoMatchError
        return self.add("DequantizeLinear", codes, scale, zero, axis=-1)

    def _unrounded(self, codes: Value | None) -> Value:
        node = _made_by(codes, _QUANTIZER, *_MOVEMENTS)
        assert node
        assert node.inputs[0]
        if node.op_type == _QUANTIZER:
            return node.inputs[0]
        moved = self._unrounded(node.inputs[0]), *node.inputs[1:]
        return self.add(node.op_type, *moved, like=None, **node.attributes)

    def biased(self, y: Value, bias: Value | None) -> Value:
        return self.add("Add", y, bias) if bias else y


def without_dynamic_quantization(model: onnx_ir.Model) -> onnx_ir.Model:
    """The same model if it has none. A quantizer stays if anything but products reads its results."""
    if not any(
        node.op_type.startswith("DynamicQuantize") or _is_fused(node) for node in model.graph.all_nodes()
    ):
        return model
    model = model.clone()
    model.opset_imports.setdefault(MICROSOFT, 1)
    for node in [node for node in model.graph.all_nodes() if node.op_type in _RULES]:
        rewrite = _Rewrite(node)
        try:
            _RULES[node.op_type](rewrite)
        except _NoMatchError:
            continue
        assert node.graph
        node.graph.insert_before(node, rewrite.made)
        for old, new in zip(node.outputs, rewrite.made[-1].outputs, strict=True):
            new.name, new.type, new.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        node.graph.remove(node, safe=True)
    common.RemoveUnusedNodesPass()(model)
    common.NameFixPass()(model)
    return model


def _scaled_sums(rewrite: _Rewrite) -> None:
    """Cast(MatMulInteger(a, b)) * (a's scale * b's scale), and the same with ConvInteger."""
    for sums, factor in (rewrite.inputs[:2], rewrite.inputs[1::-1]):
        cast, scales = _made_by(sums, "Cast"), _made_by(factor, "Mul")
        product = cast and _made_by(cast.inputs[0], *_PRODUCTS)
        if not (cast and product and scales and cast.attributes.get_int("to") == onnx_ir.DataType.FLOAT):
            continue
        a, b, a_zero, b_zero, *_ = *product.inputs, None, None
        if quantizer := _quantizer(a) or _quantizer(b):
            is_in_order = scales.inputs[0 if _quantizer(a) else 1] is quantizer.outputs[1]
            a_scale, b_scale = scales.inputs if is_in_order else scales.inputs[::-1]
            if _is_list(a_scale) or (_is_list(b_scale) and product.op_type == "ConvInteger"):
                break  # the Mul would lay it along another axis
            factors = rewrite.reals(a, a_scale, a_zero), rewrite.reals(b, b_scale, b_zero)
            rewrite.add(_PRODUCTS[product.op_type], *factors, like=product)
            return
    raise _NoMatchError


def _dequantized(rewrite: _Rewrite) -> None:
    if not _quantizer(rewrite.inputs[0]):
        raise _NoMatchError
    rewrite.add("Identity", rewrite.reals(*rewrite.inputs[:3]))


def _dynamic_matmul(rewrite: _Rewrite) -> None:
    x, codes, scale, zero, bias, *_ = rewrite.inputs
    rewrite.biased(rewrite.add("MatMul", x, rewrite.reals(codes, scale, zero), like=rewrite.node), bias)


def _matmul_to_float(rewrite: _Rewrite) -> None:
    a, b, a_scale, b_scale, a_zero, b_zero, bias, *_ = rewrite.inputs
    if _is_list(a_scale):
        raise _NoMatchError
    factors = rewrite.reals(a, a_scale, a_zero), rewrite.reals(b, b_scale, b_zero)
    rewrite.biased(rewrite.add("MatMul", *factors, like=rewrite.node), bias)


def _attention(rewrite: _Rewrite) -> None:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past, *_ = rewrite.inputs
    factors = rewrite.reals(x, x_scale, x_zero), rewrite.reals(weights, scale, zero)
    rewrite.add("Attention", *factors, bias, mask, past, like=rewrite.node)


def _lstm(rewrite: _Rewrite) -> None:
    """Its weights are [directions, inputs, outputs], with a scale for each direction or each output too."""

    def weights(codes: Value | None, scale: Value | None, zero: Value | None) -> Value:
        whole = _constant(codes).astype(np.float32)
        steps, zeros = (_constant(x).reshape(len(whole), 1, -1) for x in (scale, zero))
        return rewrite.add("Constant", value=onnx_ir.tensor(((whole - zeros) * steps).mT.copy()))

    x, direct, recurring, *rest = rewrite.inputs
    both = weights(direct, *rest[5:7]), weights(recurring, *rest[7:9])
    rewrite.add("LSTM", x, *both, *rest[:5], like=rewrite.node)


_RULES: dict[str, Callable[[_Rewrite], None]] = {
    "Mul": _scaled_sums,
    "DequantizeLinear": _dequantized,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_to_float,
    "QAttention": _attention,
    "DynamicQuantizeLSTM": _lstm,
}


def _is_fused(node: Node) -> bool:
    return node.domain == MICROSOFT and node.op_type in ("MatMulIntegerToFloat", "QAttention")


def _made_by(value: Value | None, *operators: str) -> Node | None:
    node = value.producer() if value else None
    return node if node and node.op_type in operators else None


def _quantizer(codes: Value | None) -> Node | None:
    """The one that gave these codes, which may have been moved since."""
    while (node := _made_by(codes, _QUANTIZER, *_MOVEMENTS)) and codes is node.outputs[0]:
        if node.op_type == _QUANTIZER:
            return node
        codes = node.inputs[0]
    return None


def _constant(value: Value | None) -> Array:
    if value is None or (tensor := onnx_ir.convenience.get_const_tensor(value)) is None:
        raise _NoMatchError
    return tensor.numpy()


def _is_list(scale: Value | None) -> bool:
    return not _made_by(scale, _QUANTIZER) and _constant(scale).size > 1
