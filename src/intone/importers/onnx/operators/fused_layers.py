"""ONNX Runtime's activations, and the products that it joins with them or with transposes."""

from collections.abc import Sequence

from intone.graph.builder import Operand
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import MICROSOFT, OnnxNode, imports
from intone.importers.onnx.operators.movement import pieces

_ACTIVATIONS = {  # with the names of their parameters
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


@imports("Gelu", "BiasGelu", "FastGelu", domains=[MICROSOFT])
def gelu(node: OnnxNode) -> Operand:
    return _gelu(node, node.input(0), node.optional(1))


@imports("GemmFastGelu", domains=[MICROSOFT])
def gemm_gelu(node: OnnxNode) -> Operand:
    return _gelu(node, node.decompose("MatMul", node.input(0), node.input(1)), node.optional(2))


@imports("BiasSplitGelu", domains=[MICROSOFT])
def gated_gelu(node: OnnxNode) -> Operand:
    x = node.add(*node.operands)
    values, gates = pieces(node, x, x.rank - 1, [x.shape[-1] // 2] * 2)
    return node.multiply(values, _gelu(node, gates, None))


def _gelu(node: OnnxNode, x: Operand, bias: Operand | None) -> Operand:
    attributes = {"approximate": "tanh" if "Fast" in node.op_type else "none"}
    return node.decompose("Gelu", node.add(x, bias) if bias else x, attributes=attributes)


@imports("QuickGelu", domains=[MICROSOFT])
def quick_gelu(node: OnnxNode) -> Operand:
    return node.decompose("Swish", node.input(0), attributes={"alpha": node.get("alpha", 1.702)})


@imports("FusedConv", domains=[MICROSOFT], limits="As Conv.")
def conv(node: OnnxNode) -> Operand:
    y = node.decompose("Conv", *filter(None, map(node.optional, range(3))))
    y = node.add(y, node.input(3)) if node.optional(3) else y
    return _activated(node, y, node.get("activation_params", []))


@imports("FusedGemm", domains=[MICROSOFT])
def gemm(node: OnnxNode) -> Operand:
    y = node.decompose("Gemm", *filter(None, map(node.optional, range(3))))
    return _activated(
        node, y, [node.get(f"activation_{name}") for name in _ACTIVATIONS.get(node.get("activation"), ())]
    )


def _activated(node: OnnxNode, x: Operand, parameters: Sequence[float | None]) -> Operand:
    if not (name := node.get("activation")):
        return x
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"its activation must be one of {', '.join(_ACTIVATIONS)}")
    pairs = zip(_ACTIVATIONS[name], parameters, strict=False)
    return node.decompose(name, x, attributes={key: number for key, number in pairs if number is not None})


@imports("FusedMatMul", "TransposeMatMul", domains=[MICROSOFT])
def matmul(node: OnnxNode) -> Operand:
    def factor(x: Operand, name: str) -> Operand:
        if node.get(f"transBatch{name}", 0):
            x = node.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))
        return node.swapped(x) if node.get(f"trans{name}", 0) and x.rank > 1 else x

    y = node.decompose("MatMul", *map(factor, node.operands, "AB"))
    return y if node.get("alpha", 1.0) == 1 else node.multiply(y, node.get("alpha"))
