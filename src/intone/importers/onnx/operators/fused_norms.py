"""ONNX Runtime's normalisations, with the sums and embeddings that it joins to them."""

import functools
from collections.abc import Sequence

import numpy as np

from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.importers.onnx.node import MICROSOFT, OnnxNode, imports
from intone.importers.onnx.operators.gathers import gathered
from intone.importers.onnx.operators.quantizers import dequantized

_EPSILON = 1e-12
_NO_MOMENTS = "The mean and the deviation are no outputs."


@imports("SimplifiedLayerNormalization", limits="ONNX Runtime's name for RMSNormalization. One output.")
def simplified(node: OnnxNode) -> Operand:
    return node.decompose("RMSNormalization", *node.operands)


@imports(
    "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domains=[MICROSOFT], limits=_NO_MOMENTS
)
def skip_layer_norm(node: OnnxNode) -> list[Operand | None]:
    is_centred = node.op_type == "SkipLayerNormalization"
    total = _sum(node, [node.input(0), node.optional(4 if is_centred else 3), node.input(1)])
    y = _normalized(node, total, node.input(2), node.optional(3) if is_centred else None, is_centred)
    return [y, None, None, total]


@imports("EmbedLayerNormalization", integers="any", domains=[MICROSOFT])
def embed_layer_norm(node: OnnxNode) -> list[Operand]:
    return _embedded(node, [node.optional(position) for position in range(2, 7)], node.optional(8))


@imports(
    "QEmbedLayerNormalization", integers="any", domains=[MICROSOFT], limits="Constant scales and zero points."
)
def quantized_embed_layer_norm(node: OnnxNode) -> list[Operand]:
    def reals(position: int) -> Operand:
        scale, zero_point = (node.constant(position + n, "scales and zero points") for n in (6, 11))
        return dequantized(node, node.input(position), scale, zero_point)

    return _embedded(node, [node.optional(position) and reals(position) for position in range(2, 7)], None)


def _embedded(
    node: OnnxNode, constants: Sequence[Operand | None], positions: Operand | None
) -> list[Operand]:
    """The result, the number of tokens that the mask keeps, and the sum before it is normalised."""
    (words, places, segments, gain, offset), ids = constants, node.input(0)
    pairs = (words, ids), (segments, node.optional(1)), (places, positions or node.positions(ids.shape[1]))
    total = _sum(node, [table and indices and gathered(node, table, 0, indices) for table, indices in pairs])
    counts = node.expand(constant(np.int32(0)), ids.shape[:1])
    if mask := node.optional(7):
        counts = node.reduce(ops.ReduceSum, node.emit(ops.Equal(), mask, constant(1)), [1])
    return [_normalized(node, total, gain, offset, True), node.reshape(counts, ids.shape[:1]), total]


@imports("GroupNorm", "SkipGroupNorm", domains=[MICROSOFT])
def group_norm(node: OnnxNode) -> list[Operand]:
    x, order = node.input(0), ops.Transpose((0, 3, 1, 2) if node.get("channels_last", 1) else (0, 1, 2, 3))
    skip, bias = node.optional(3), node.optional(4)
    skip = skip and (
        node.transpose(skip, order.order) if skip.rank == 4 else node.reshape(skip, (*skip.shape, 1, 1))
    )
    total = _sum(
        node, [node.transpose(x, order.order), bias and node.reshape(bias, (*bias.shape, 1, 1)), skip]
    )
    attributes = {"num_groups": node.get("groups"), "epsilon": node.get("epsilon", 1e-5)}
    y = node.decompose("GroupNormalization", total, node.input(1), node.input(2), attributes=attributes)
    y = node.decompose("Swish", y) if node.get("activation", 0) else y
    return [node.transpose(result, order.inverse) for result in (y, total)]


@imports("BiasAdd", domains=[MICROSOFT])
def bias_add(node: OnnxNode) -> Operand:
    return _sum(node, node.operands)


def _sum(node: OnnxNode, terms: Sequence[Operand | None]) -> Operand:
    """In this order: a bias that follows its product at once is folded into that."""
    return functools.reduce(node.add, filter(None, terms))


def _normalized(
    node: OnnxNode, x: Operand, gain: Operand | None, offset: Operand | None, is_centred: bool
) -> Operand:
    op, attributes = (
        "LayerNormalization" if is_centred else "RMSNormalization",
        {"epsilon": node.get("epsilon", _EPSILON)},
    )
    return node.decompose(op, x, gain or constant(1.0), *filter(None, [offset]), attributes=attributes)
