"""Resize and Upsample, one axis at a time. Which inputs each result sees is known in advance."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.gathers import gathered

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_DIGITS = 5  # of a coordinate's fraction that a scale in float32 leaves sure, so that ties stay ties


@dataclass(frozen=True)
class _Axis:
    index: int
    size: int
    count: int  # of results
    scale: float
    region: tuple[float, float]


@imports(
    "Resize",
    "Upsample",
    integers="any",
    limits="Constant scales, sizes and region. Integers take the mode nearest.",
)
def resize(node: OnnxNode) -> Operand:
    x, mode = node.input(0), node.get("mode", "nearest").removeprefix("bi")
    if mode not in ("nearest", "linear", "cubic") or (x.is_integer and mode != "nearest"):
        raise UnsupportedError(f"its mode {mode} is not supported{' on integers' if x.is_integer else ''}")
    is_old = node.op_type == "Upsample" or node.opset < 11
    transform = "asymmetric" if is_old else node.get("coordinate_transformation_mode", "half_pixel")
    outside = np.zeros((1,) * x.rank, bool)
    # Shrinking first and the outermost axis last leaves the least to copy, in the longest runs.
    for axis in sorted(_axes(node, x, is_old), key=lambda axis: (axis.count > axis.size, -axis.index)):
        node.check((*x.shape[: axis.index], axis.count, *x.shape[axis.index + 1 :]))
        at = _coordinates(axis, transform)
        if transform == "tf_crop_and_resize":
            outside = outside | ((at < 0) | (at > axis.size - 1)).reshape(
                -1, *[1] * (x.rank - 1 - axis.index)
            )
        if mode == "nearest":
            rule = ("ceil" if axis.scale < 1 else "floor") if is_old else node.get("nearest_mode")
            picks = _NEAREST.get(rule, _NEAREST["round_prefer_floor"])(at)
            x = gathered(node, x, axis.index, constant(np.clip(picks, 0, axis.size - 1).astype(np.int64)))
        else:
            x = _interpolated(node, x, axis, at, mode)
    if outside.any():
        return node.where(constant(outside), constant(node.get("extrapolation_value", 0.0)), x)
    return x


def _axes(node: OnnxNode, x: Operand, is_old: bool) -> list[_Axis]:
    axes = [axis_in(axis, x.rank) for axis in node.get("axes", range(x.rank))]
    sizes, scales = [x.shape[axis] for axis in axes], node.get("scales", None, 1 if is_old else 2)
    is_cropped = node.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    region = (node.get("roi", None, 1) if is_cropped else None) or [0.0] * len(axes) + [1.0] * len(axes)
    if not scales:
        counts = node.get("sizes", None, 3)
        scales = [
            1.0 if count == size else operator.truediv(*ops.fixed([count, size]))
            for count, size in zip(counts, sizes, strict=True)
        ]
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            counts = [int(size * scales[0] + 0.5) for size in ops.fixed(sizes)]
    else:
        pairs = zip(sizes, scales, strict=True)
        counts = [
            size if scale == 1 else int(np.float32(*ops.fixed([size])) * np.float32(scale))
            for size, scale in pairs
        ]
    if min(map(dims.least, counts)) < 1:
        raise UnsupportedError("its result would be empty")
    regions = zip(region[: len(axes)], region[len(axes) :], strict=True)
    every = zip(axes, sizes, counts, scales, regions, strict=True)
    return [
        _Axis(i, ops.fixed([size])[0], ops.fixed([count])[0], scale, ends)
        for i, size, count, scale, ends in every
        if (scale, ends) != (1, (0, 1))
    ]


def _coordinates(axis: _Axis, transform: str) -> Array:
    """Of each result in the input."""
    results, (start, end), last = np.arange(axis.count), axis.region, axis.size - 1
    centres = (results + 0.5) / axis.scale
    shares = results / max(axis.count - 1, 1)
    modes = {
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": centres - 0.5 + (axis.size - axis.count / axis.scale) / 2,
        "pytorch_half_pixel": (centres - 0.5) * (axis.count > 1),
        "tf_half_pixel_for_nn": centres,
        "asymmetric": results / axis.scale,
        "align_corners": shares * last,
        "tf_crop_and_resize": (start + (end - start) * (shares + 0.5 * (axis.count == 1))) * last,
    }
    if transform not in modes:
        raise UnsupportedError(f"its coordinate mode {transform} is not supported")
    return np.asarray(np.round(modes[transform], _DIGITS))


def _interpolated(node: OnnxNode, x: Operand, axis: _Axis, at: Array, mode: str) -> Operand:
    stretch = min(axis.scale, 1.0) if node.get("antialias", 0) else 1.0
    reach = math.ceil((1 if mode == "linear" else 2) / stretch)
    indices = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(indices - at) * stretch
    if mode == "linear":
        weights = np.maximum(1 - distances, 0)
    else:
        weights = _cubic(distances, node.get("cubic_coeff_a", -0.75))
    if node.get("exclude_outside", 0):
        inside = weights * ((indices >= 0) & (indices < axis.size))
        weights = np.where(inside.sum(0), inside, weights)
    weights, used = weights / weights.sum(0), weights.any(1)
    rows = np.clip(indices[used], 0, axis.size - 1).tolist(), weights[used].tolist()
    return node.emit(ops.Resample(axis.index, *(tuple(map(tuple, table)) for table in rows)), x)


def _cubic(d: Array, a: float) -> Array:
    """Keys' kernel."""
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))
