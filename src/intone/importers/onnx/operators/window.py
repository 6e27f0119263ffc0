"""The window attributes that Conv and the pools share."""

from collections.abc import Mapping, Sequence
from typing import Any

from intone.importers.onnx.node import OnnxNode, Operand, RefusedError


def read_window(node: OnnxNode, x: Operand, kernel: Sequence[int]) -> tuple[dict[str, Any], list[int]]:
    """Strides, dilations and explicit pads, and the output's size along each axis of space."""
    rank, mode = x.rank - 2, node.get("auto_pad", "NOTSET")
    if not 1 <= rank <= 3:
        raise RefusedError(f"its input must have 1 to 3 axes of space, not the shape {list(x.shape)}")
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = (node.get("pads") if mode in ("NOTSET", "") else None) or [0] * 2 * rank
    if len(pads) != 2 * rank or min(pads) < 0 or min(*strides, *dilations) < 1:
        raise RefusedError("its pads, strides or dilations are malformed")
    positions = []
    for axis, (size, taps, stride, dilation) in enumerate(
        zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ):
        reach = (taps - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + reach - size)
            pads[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            pads[rank + axis] = total - pads[axis]
        room = size + pads[axis] + pads[rank + axis] - reach
        count = room // stride + 1
        if node.get("ceil_mode", 0) and room % stride and count * stride < size + pads[axis]:
            count += 1  # a last, partial window, unless it would start in the padding
        positions.append(count)
    return {"strides": tuple(strides), "dilations": tuple(dilations), "pads": tuple(pads)}, positions


def padding_after(
    window: Mapping[str, Any], kernel: Sequence[int], sizes: Sequence[int], positions: Sequence[int]
) -> list[int]:
    """How far the last window reaches past the input, along each axis."""
    axes = zip(kernel, window["strides"], window["dilations"], window["pads"], sizes, positions, strict=False)
    return [
        max(0, (n - 1) * step + (k - 1) * gap + 1 - before - size) for k, step, gap, before, size, n in axes
    ]
