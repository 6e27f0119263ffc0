"""Resize and Upsample, one axis at a time. Between fixed sizes, what each result sees is known in advance."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim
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
_PHASES = 1024  # between two elements of an open axis
_DIGITS = 5  # of a coordinate's fraction that a scale in float32 leaves sure, so that ties stay ties


@dataclass(frozen=True)
class _Axis:
    index: int
    size: Dim
    count: Dim  # of results
    scale: float | None  # unless open sizes decide it
    region: tuple[float, float]


@imports(
    "Resize",
    "Upsample",
    integers="any",
    limits="Constant scales and region. Integers take the mode nearest. "
    "An open axis takes no region, no aspect policy and no exclude_outside.",
)
def resize(node: OnnxNode) -> Operand:
    x, mode = node.input(0), node.get("mode", "nearest").removeprefix("bi")
    if mode not in ("nearest", "linear", "cubic") or (x.is_integer and mode != "nearest"):
        raise UnsupportedError(f"its mode {mode} is not supported{' on integers' if x.is_integer else ''}")
    is_old = node.op_type == "Upsample" or node.opset < 11
    transform = "asymmetric" if is_old else node.get("coordinate_transformation_mode", "half_pixel")
    outside = np.zeros((1,) * x.rank, bool)
    # Shrinking first and the outermost axis last leaves the least to copy, in the longest runs.
    for axis in sorted(
        _axes(node, x, is_old), key=lambda a: (dims.most(a.count) > dims.most(a.size), -a.index)
    ):
        node.check((*x.shape[: axis.index], axis.count, *x.shape[axis.index + 1 :]))
        shrinks = axis.scale is not None and axis.scale < 1
        rule = ("ceil" if shrinks else "floor") if is_old else node.get("nearest_mode")
        rule = rule if rule in _NEAREST else "round_prefer_floor"
        if not (isinstance(axis.size, int) and isinstance(axis.count, int)):
            x = node.emit(_open(node, axis, transform, mode, rule), x)
            continue
        at = _coordinates(axis, transform)
        if transform == "tf_crop_and_resize":
            outside = outside | ((at < 0) | (at > axis.size - 1)).reshape(
                -1, *[1] * (x.rank - 1 - axis.index)
            )
        if mode == "nearest":
            picks = np.clip(_NEAREST[rule](at), 0, axis.size - 1)
            x = gathered(node, x, axis.index, constant(picks.astype(np.int64)))
        else:
            x = node.emit(_resampled(node, axis, axis.size, at, mode), x)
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
        scales = [_ratio(count, size) for count, size in zip(counts, sizes, strict=True)]
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            ratios = map(operator.truediv, ops.fixed(counts), ops.fixed(sizes))
            scales = [(min if policy == "not_larger" else max)(ratios)] * len(axes)
            counts = [int(size * scales[0] + 0.5) for size in ops.fixed(sizes)]
    else:
        counts = list(map(_scaled, sizes, scales))
    for count in counts:
        ops.require_less(0, count, "its result would be empty")
    regions = zip(region[: len(axes)], region[len(axes) :], strict=True)
    every = zip(axes, sizes, counts, scales, regions, strict=True)
    return [
        _Axis(i, size, count, scale, ends)
        for i, size, count, scale, ends in every
        if (scale, ends) != (1, (0, 1))
    ]


def _ratio(count: Dim, size: Dim) -> float | None:
    """Where it is the same at all lengths."""
    return dims.most(count) / dims.most(size) if count * dims.most(size) == size * dims.most(count) else None


def _fraction(scale: float) -> tuple[int, int]:
    return Fraction(scale).limit_denominator(_PHASES).as_integer_ratio()


def _scaled(size: Dim, scale: float) -> Dim:
    """Runtimes multiply in float32. For an open size, a fraction must round alike at every length."""
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    if scale == 1:
        return size
    (top, bottom), every = _fraction(scale), np.arange(dims.least(size), min(dims.most(size), 2**24) + 1)
    counts = np.floor(every.astype(np.float32) * np.float32(scale))
    if np.float32(top / bottom) != np.float32(scale) or (counts != every * top // bottom).any():
        raise UnsupportedError(f"on an open axis, its scale {scale:.7g} must be a simple fraction")
    return size * top // bottom


def _open(node: OnnxNode, axis: _Axis, transform: str, mode: str, rule: str) -> ops.Scaled:
    """Result `i` has the coordinate `(i * step + start) / denominator`."""
    size, count = axis.size, axis.count
    top, bottom = _fraction(axis.scale) if axis.scale else (count, size)
    lines: dict[str, tuple[Dim, Dim, Dim]] = {
        "half_pixel": (2 * bottom, bottom - top, 2 * top),
        "half_pixel_symmetric": (2 * bottom, bottom - top + size * top - count * bottom, 2 * top),
        "pytorch_half_pixel": (2 * bottom, (bottom - top) * dims.less(1, count), 2 * top),
        "tf_half_pixel_for_nn": (2 * bottom, bottom, 2 * top),
        "asymmetric": (bottom, 0, top),
        "align_corners": (size - 1, 0, dims.maximum(count - 1, 1)),
    }
    if (
        transform not in lines
        or node.get("exclude_outside", 0)
        or (node.get("antialias", 0) and not axis.scale)
    ):
        raise UnsupportedError("it needs a fixed size")
    step, start, denominator = lines[transform]
    if mode == "nearest":
        nudges = {"floor": 0, "ceil": 2 * denominator - 1, "round_prefer_ceil": denominator}
        line = 2 * step, 2 * start + nudges.get(rule, denominator - 1), 2 * denominator
        return ops.Nearest(axis.index, (count,), line)
    phases = min(denominator, _PHASES) if isinstance(denominator, int) else _PHASES
    offsets, weights = _taps(node, axis, np.arange(phases) / phases, mode)
    # To the nearest phase, and one element further, since coordinates start at -1/2.
    line = 2 * phases * step, 2 * phases * (start + denominator) + denominator, 2 * denominator
    used = np.flatnonzero(weights.any(1))
    table = (weights / weights.sum(0))[used[0] : used[-1] + 1].tolist()
    return ops.Interpolate(axis.index, (count,), line, int(offsets[used[0], 0]) - 1, tuple(map(tuple, table)))


def _coordinates(axis: _Axis, transform: str) -> Array:
    """Of each result in the input."""
    (size, count), scale = ops.fixed([axis.size, axis.count]), axis.scale or 1.0
    results, (start, end), last = np.arange(count), axis.region, size - 1
    centres = (results + 0.5) / scale
    shares = results / max(count - 1, 1)
    modes = {
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": centres - 0.5 + (size - count / scale) / 2,
        "pytorch_half_pixel": (centres - 0.5) * (count > 1),
        "tf_half_pixel_for_nn": centres,
        "asymmetric": results / scale,
        "align_corners": shares * last,
        "tf_crop_and_resize": (start + (end - start) * (shares + 0.5 * (count == 1))) * last,
    }
    if transform not in modes:
        raise UnsupportedError(f"its coordinate mode {transform} is not supported")
    return np.asarray(np.round(modes[transform], _DIGITS))


def _taps(node: OnnxNode, axis: _Axis, at: Array, mode: str) -> tuple[Array, Array]:
    """The indices around these coordinates and their weights, as [taps, coordinates]."""
    stretch = min(axis.scale or 1.0, 1.0) if node.get("antialias", 0) else 1.0
    reach = math.ceil((1 if mode == "linear" else 2) / stretch)
    indices = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(indices - at) * stretch
    if mode == "linear":
        return indices, np.maximum(1 - distances, 0)
    return indices, _cubic(distances, node.get("cubic_coeff_a", -0.75))


def _resampled(node: OnnxNode, axis: _Axis, size: int, at: Array, mode: str) -> ops.Resample:
    indices, weights = _taps(node, axis, at, mode)
    if node.get("exclude_outside", 0):
        inside = weights * ((indices >= 0) & (indices < size))
        weights = np.where(inside.sum(0), inside, weights)
    weights, used = weights / weights.sum(0), weights.any(1)
    rows = np.clip(indices[used], 0, size - 1).tolist(), weights[used].tolist()
    return ops.Resample(axis.index, (axis.count,), *(tuple(map(tuple, table)) for table in rows))


def _cubic(d: Array, a: float) -> Array:
    """Keys' kernel."""
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))
