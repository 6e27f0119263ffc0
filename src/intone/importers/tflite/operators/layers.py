"""Convolutions, pools, products and LSTM. ONNX's windows have channels first, and lowering undoes that."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import Value

from intone.core.channels import Array
from intone.importers.tflite.node import TfliteNode, is_coded, require, translates

log = logging.getLogger(__name__)

CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_TIME_FIRST = 1, 0, 2


def _is_same(node: TfliteNode) -> bool:
    require(node.option("padding") in ("SAME", "VALID"), "its padding is malformed")
    return bool(node.option("padding") == "SAME")


def _window(node: TfliteNode, kernel: Sequence[int]) -> dict[str, Any]:
    """ONNX's attributes. Pads are spelled out where they can be, since ONNX Runtime's SAME has gaps."""
    strides = [node.option(f"stride_{axis}") for axis in "hw"]
    dilations = [node.option(f"dilation_{axis}_factor", 1) for axis in "hw"]
    require(min(*kernel, *strides, *dilations) > 0, "its kernel, strides or dilations are malformed")
    stated = {"kernel_shape": list(kernel), "strides": strides, "dilations": dilations}
    if not _is_same(node):
        return stated
    axes = list(zip(node.tensor(0).shape_signature[1:3], kernel, strides, dilations, strict=True))
    if any(size < 0 and min(taps, stride) > 1 for size, taps, stride, _ in axes):
        return stated | {"auto_pad": "SAME_UPPER"}
    totals = [max((taps - 1) * gap - (size - 1) % stride, 0) for size, taps, stride, gap in axes]
    return stated | {"pads": [total // 2 for total in totals] + [(total + 1) // 2 for total in totals]}


def _weights(node: TfliteNode, order: Sequence[int]) -> Value:
    """Old converters wrote signed codes as uint8 where the activations are float."""
    stated, x = node.operator.inputs[1], node.tensor(2 if node.operator.name == "TRANSPOSE_CONV" else 0)
    require(not stated or stated.dtype != "uint8" or is_coded(x), "it has uint8 weights for float inputs")
    return node.input(1, order)


@translates("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(node: TfliteNode) -> Value:
    order = CHANNELS_FIRST if node.operator.name == "CONV_2D" else (3, 0, 1, 2)
    x, weights, sizes = node.input(0, CHANNELS_FIRST), _weights(node, order), node.tensor(1).shape
    groups, bias = node.tensor(0).shape[3] // sizes[order[1]], [node.input(2)] if node.has(2) else []
    y = node.emit("Conv", x, weights, *bias, group=groups, **_window(node, sizes[1:3]))
    return node.transpose(node.activated(y), CHANNELS_LAST)


@translates("TRANSPOSE_CONV", limits="An open size must grow as in Keras without output_padding.")
def transposed_conv(node: TfliteNode) -> Value:
    x, weights, is_same = node.input(2, CHANNELS_FIRST), _weights(node, (3, 0, 1, 2)), _is_same(node)
    strides, kernel = [node.option(f"stride_{axis}") for axis in "hw"], node.tensor(1).shape[1:3]
    sizes, counts = node.tensor(2).shape_signature[1:3], node.operator.outputs[0].shape_signature[1:3]
    before, after = [], []
    for size, count, taps, stride in zip(sizes, counts, kernel, strides, strict=True):
        if min(size, count) < 0:
            size, count = 1, stride if is_same else max(taps, stride)
        before.append(max(taps - 1 - (count - 1) % stride, 0) // 2 if is_same else 0)
        after.append((size - 1) * stride + taps - before[-1] - count)
    pads, extra = before + [max(n, 0) for n in after], [max(-n, 0) for n in after]
    bias = [node.input(3)] if node.has(3) else []
    y = node.emit("ConvTranspose", x, weights, *bias, strides=strides, pads=pads, output_padding=extra)
    y = node.transpose(node.activated(y), CHANNELS_LAST)
    return (
        y if min(*sizes, *counts) >= 0 else node.emit("Reshape", y, node.input(0))
    )  # which checks the sizes


@translates("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: TfliteNode) -> Value:
    x, name = node.input(0, CHANNELS_FIRST), node.operator.name
    window = _window(node, [node.option("filter_height"), node.option("filter_width")])
    if name == "L2_POOL_2D":
        y = node.emit("Sqrt", node.emit("AveragePool", node.emit("Mul", x, x), **window))
    else:
        y = node.emit("MaxPool" if name == "MAX_POOL_2D" else "AveragePool", x, **window)
    return node.transpose(node.activated(y), CHANNELS_LAST)


@translates("FULLY_CONNECTED", limits="No shuffled weights.")
def dense(node: TfliteNode) -> Value:
    require(node.option("weights_format", "DEFAULT") == "DEFAULT", "its weights are shuffled")
    x, weights, terms = node.input(0), _weights(node, (1, 0)), node.tensor(1).shape[1]
    if not node.option("keep_num_dims", False) and node.tensor(0).shape_signature[1:] != (terms,):
        x = node.emit("Reshape", x, [-1, terms])
    y = node.emit("MatMul", x, weights)
    return node.activated(node.emit("Add", y, node.input(2)) if node.has(2) else y)


@translates("BATCH_MATMUL")
def matmul(node: TfliteNode) -> Value:
    def factor(position: int, flag: str) -> Value:
        *rest, rows, columns = range(node.rank(position))
        return node.input(position, (*rest, columns, rows) if node.option(flag, False) else ())

    return node.emit("MatMul", factor(0, "adj_x"), factor(1, "adj_y"))


@translates(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    limits="Each run starts from a state of zeros. The activation TANH; no projection and no layer "
    "normalisation. `cell_clip` is left out, with a warning where it could matter.",
)
def lstm(node: TfliteNode) -> Value:
    require(not any(map(node.has, (16, 17))), "its projection is not supported")
    require(not any(map(node.has, range(20, 24))), "its layer normalisation is not supported")
    require(node.option("fused_activation_function") == "TANH", "its activation must be TANH")
    require(not node.option("diagonal_recurrent_tensors", False), "its recurrent weights are diagonal")
    require(node.tensor(18).is_variable and node.tensor(19).is_variable, "its states must be variables")

    def gates(entry: int, forget: int, *others: int) -> Array:
        """In ONNX's order. Without its own weights, the input gate is 1 less the forget gate."""
        kept, *cell, out = (node.numbers(position, "weights") for position in (forget, *others))
        first = node.numbers(entry, "weights") if node.has(1) else -kept
        return np.concatenate([first, out, kept, *cell])[None]

    is_time_major, limit = node.option("time_major", False), node.option("cell_clip", 0.0)
    steps = node.tensor(0).shape_signature[0 if is_time_major else 1]
    if limit > 0 and not 0 <= steps <= limit and not is_coded(node.tensor(0)):  # a step adds at most 1
        log.warning(
            'the LSTM "%s" is read without its cell_clip, as Keras runs it. Results differ from TFLite\'s '
            "where a cell passes %g.",
            node.operator.label,
            limit,
        )
    x, recurring, bias = (
        node.input(0, () if is_time_major else _TIME_FIRST),
        gates(5, 6, 7, 8),
        gates(12, 13, 14, 15),
    )
    peepholes = [None, None, None, gates(9, 10, 11)] if node.has(10) else []
    weights = gates(1, 2, 3, 4), recurring, np.concatenate([bias, np.zeros_like(bias)], 1)
    y = node.emit("Squeeze", node.emit("LSTM", x, *weights, *peepholes, hidden_size=recurring.shape[2]), [1])
    return y if is_time_major else node.transpose(y, _TIME_FIRST)
