"""Running the float graph's large products in ONNX Runtime, whose kernels are several times as fast."""

import functools
import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from intone.core import dims
from intone.core.channels import Array
from intone.core.window import Window
from intone.graph import AnyNode, executor, ops
from intone.graph.executor import Chunk, Extent
from intone.importers.onnx.runtime import float_session

_LEAST_WORK = 1 << 21  # multiply-accumulates in a chunk, which make up for a session
_MOST_WEIGHTS = 1 << 27  # a model's bytes must stay under 2 GB

_sessions: "weakref.WeakKeyDictionary[AnyNode, dict[tuple[ops.Op, bool], Any]]" = weakref.WeakKeyDictionary()
_building = threading.Lock()


def run(node: AnyNode, live: Chunk, extent: Extent) -> Array:
    """As the executor's."""
    op = node.op.at(extent.lengths)
    if not isinstance(op, ops.Gemm) or not _is_large(node, op, x := live.get(node.inputs[0])):
        return executor.run(node, live, extent)
    return _result(node, op, False, np.asarray(x))


def pullback(node: AnyNode, extent: Extent, exact: Sequence[Array], noisy: Sequence[Array]) -> ops.Pullback:
    """As the operator's own."""
    op, shape = node.op.at(extent.lengths), exact[0].shape
    if not isinstance(op, ops.Gemm) or not _is_large(node, op, exact[0]):
        return op.pullback(exact, noisy)
    if not isinstance(op, ops.Conv):
        return lambda gradient: [_result(node, op, True, gradient)]
    if op.groups == 1 and max(op.window.strides) > 1:  # most of that product would be with zeros
        return op.pullback(exact, noisy)
    return lambda gradient: [_result(node, op, True, _dilated(gradient, op.window, shape[3:]))]


def _is_large(node: AnyNode, op: ops.Gemm, x: Array | None) -> bool:
    weights = node.inputs[1].constant.size
    if x is None or weights > _MOST_WEIGHTS:
        return False
    if isinstance(op, ops.Conv) and min(dims.fixed(op.window.before + op.window.after)) < 0:
        return False
    return bool(weights * x.size >= _LEAST_WORK * x.shape[op.channel_axis(x.ndim - 1) + 1])


def _dilated(gradient: Array, window: Window, space: Sequence[int]) -> Array:
    """Spaced and padded with zeros, so that flipped weights take it to the input without a stride."""
    if window.taps == max(window.strides) == 1 and not window.is_padded:
        return gradient
    before, after = dims.fixed(window.before), dims.fixed(window.after)
    sizes = np.add(space, before) + after + window.reach - 1
    full = np.zeros((*gradient.shape[:3], *sizes), np.float32)
    axes = zip(window.reach, gradient.shape[3:], window.strides, strict=True)
    full[:, :, :, *(slice(at - 1, at - 1 + n * stride, stride) for at, n, stride in axes)] = gradient
    kept = [
        slice(start, start + n + reach - 1)
        for start, n, reach in zip(before, space, window.reach, strict=True)
    ]
    return full[:, :, :, *kept]


def _result(node: AnyNode, op: ops.Gemm, is_backward: bool, chunk: Array) -> Array:
    with _building:
        known = _sessions.setdefault(node, {})
        if (op, is_backward) not in known:
            known[op, is_backward] = _session(node, op, is_backward)
    leading = chunk.shape[: op.channel_axis(chunk.ndim - 1) + 1]
    rows = np.ascontiguousarray(chunk, np.float32).reshape(math.prod(leading), *chunk.shape[len(leading) :])
    (result,) = known[op, is_backward].run(None, {"x": rows})
    return np.asarray(result.reshape(*leading, *result.shape[1:]))


def _session(node: AnyNode, op: ops.Gemm, is_backward: bool) -> Any:
    weights, bias = (x.constant for x in node.inputs[1:])
    make = functools.partial(helper.make_node, inputs=["x", "w", "b"][: 3 - is_backward], outputs=["y"])
    if isinstance(op, ops.Conv):
        window = op.window
        steps: dict[str, Any] = {"strides": window.strides, "pads": window.before + window.after}
        if is_backward:
            weights, steps = op.weights(op.matrix(weights)[:, :, ::-1].swapaxes(1, 3)), {}
        product = make("Conv", group=op.groups, dilations=window.dilations, **steps)
        shape = [None, weights.shape[1] * op.groups, *[None] * len(window.kernel)]
    else:
        product, shape = make("Gemm", transB=is_backward), [None, weights.shape[is_backward]]
    constants = zip(product.input[1:], (weights, bias), strict=False)
    graph = helper.make_graph(
        [product],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x.astype(np.float32, copy=False), name) for name, x in constants],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return float_session(model.SerializeToString(), str(node), threads=1, keeps_memory=False)
