"""The window attributes that Conv and the pools share."""

import dataclasses
from collections.abc import Sequence

from intone.core import dims
from intone.core.window import Window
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
    totals = [dims.maximum(0, (size - 1) // stride * stride + reach - size) for size, stride, reach in axes]
    before = tuple((total if mode == "SAME_UPPER" else total + 1) // 2 for total in totals)
    # On an open axis, a sum that is constant keeps the result's size simple. No position reaches the excess.
    ends = zip(totals, before, window.reach, strict=True)
    after = tuple((total if isinstance(total, int) else reach - 1) - first for total, first, reach in ends)
    return dataclasses.replace(window, before=before, after=after)


def rounded_up(window: Window, x: Operand) -> Window:
    """`ceil_mode`: with padding for a last, partial window, unless that would start in the padding."""
    axes = zip(window.after, window.strides, window.reach, strict=True)
    more = tuple(dims.minimum(after + stride - 1, reach - 1) for after, stride, reach in axes)
    needed = dataclasses.replace(window, after=more).trimmed(x.shape[2:]).after
    return dataclasses.replace(window, after=tuple(map(dims.maximum, window.after, needed)))
