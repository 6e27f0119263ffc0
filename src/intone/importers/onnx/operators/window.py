"""The window attributes that Conv and the pools share."""

import dataclasses
from collections.abc import Sequence

from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode


def stated_window(node: OnnxNode, x: Operand, kernel: Sequence[int]) -> Window:
    """With the pads that the attribute `pads` gives, if any."""
    rank = x.rank - 2
    if not 1 <= rank <= 3 or len(kernel) != rank:
        raise UnsupportedError(
            f"its input {list(x.shape)} and its kernel must have the same 1 to 3 axes of space"
        )
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = (node.get("pads") if node.get("auto_pad", "NOTSET") in ("NOTSET", "") else None) or [0] * 2 * rank
    if (
        (len(pads), len(strides), len(dilations)) != (2 * rank, rank, rank)
        or min(pads) < 0
        or min(*strides, *dilations, *kernel) < 1
    ):
        raise UnsupportedError("its pads, strides or dilations are malformed")
    return Window(*map(tuple, (kernel, strides, dilations, pads[:rank], pads[rank:])))


def read_window(node: OnnxNode, x: Operand, kernel: Sequence[int]) -> Window:
    """With the pads that `auto_pad` asks for."""
    window, mode = stated_window(node, x, kernel), node.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return window
    axes = zip(x.shape[2:], window.strides, window.reach, strict=True)
    totals = [
        max(0, n)
        for n in ops.fixed([(size - 1) // stride * stride + reach - size for size, stride, reach in axes])
    ]
    less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    before, after = (less, more) if mode == "SAME_UPPER" else (more, less)
    return dataclasses.replace(window, before=before, after=after)


def rounded_up(window: Window, x: Operand) -> Window:
    """`ceil_mode`: with padding for a last, partial window, unless that would start in the padding."""
    after = list(window.after)
    for axis, size in enumerate(ops.fixed(x.shape[2:])):
        stride, start = window.strides[axis], size + window.before[axis]
        room = start + after[axis] - window.reach[axis]
        if room % stride and (room // stride + 1) * stride < start:
            after[axis] += stride - room % stride
    return dataclasses.replace(window, after=tuple(after))
