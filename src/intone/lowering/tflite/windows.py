"""TFLite's padding, which the options only name."""

from collections.abc import Sequence

from intone.core import dims
from intone.core.dims import Shape
from intone.ir import ops
from intone.lowering.tflite.layer import Layer, require


def window_of(layer: Layer, space: Shape, kernel: Sequence[int]) -> ops.Window:
    """Over height and width. An odd amount of padding has its greater half at the end."""
    strides = (layer.option("stride_h"), layer.option("stride_w"))
    dilations = (layer.option("dilation_h_factor", 1), layer.option("dilation_w_factor", 1))
    require(min(*kernel, *strides, *dilations) >= 1, "its window has a size under 1")
    padding = layer.option("padding", "SAME")
    require(padding in ("SAME", "VALID"), "its padding is neither SAME nor VALID")
    totals = [
        max((-(-size // stride) - 1) * stride + (taps - 1) * gap + 1 - size, 0) if padding == "SAME" else 0
        for size, taps, stride, gap in zip(dims.fixed(space), kernel, strides, dilations, strict=True)
    ]
    before, after = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return ops.Window(tuple(kernel), strides, dilations, before, after)
