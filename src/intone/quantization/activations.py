"""The encoding of each point: a scale for each channel, balanced against the weights that read it.

A channel's own range is a poor guide when few samples excite it. So each way to set the scales is judged
as new samples would find it: with every channel's most extreme sample left out of its range, and still
counted in its error.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import Graph, Tensor, ops
from intone.quantization.calibration import calibrators
from intone.quantization.calibration.im2col import weight_matrix
from intone.quantization.calibration.statistics import Observed
from intone.quantization.error_model import Noise
from intone.quantization.plan import QParams
from intone.quantization.points import QuantPoint
from intone.quantization.qconfig import QConfig

BINARY_BITS = 15
_HEADROOM = 2  # of ranges over 8 bits, where one bit costs less than clipping a value that no sample showed
_WIDE_HEADROOM = 8
_SMALLEST_SCALE = 1e-30
_EXPONENTS = (0.5, 0.75, 1.0)
_PULLS = (1 / 64, 1 / 16, 1 / 4, 1 / 2, 1)
_FAR_BETTER = 4  # without any pull, a channel that was rarely excited gets clipped
_LEAST_IMPORTANCE = 1e-3  # of the mean: a channel that matters less gets no coarser for it


@dataclass(frozen=True)
class _Recipe:
    exponent: (
        float | None
    )  # the share of the channels' differences that goes to the weights; None: no balance
    pull: float  # how far each channel's range is widened towards the whole tensor's
    factor: float = 1.0  # on every scale; under 1, it clips


def point_qparams(graph: Graph, point: QuantPoint, observed: Observed, qconfig: QConfig) -> QParams:
    options, count = qconfig.options, len(observed.low)
    least, most = calibrators.limits(observed, options, qconfig.bits)
    lows = np.minimum(np.clip(observed.lows, least, most), 0)
    highs = np.maximum(np.clip(observed.highs, least, most), 0)
    highs += not (lows.any() or highs.any())  # a tensor that was always zero gets the range 0 to 1
    slices, limits = _slices(point, count, options.granularity), _hard_limits(graph, point.tensor)
    noise = Noise(graph, point, observed, options.weight_bits or 8)
    importance = noise.importance + noise.importance.mean() * _LEAST_IMPORTANCE
    first, last = code_range(qconfig.bits, options.activation_scheme == "symmetric")

    def grid(recipe: _Recipe, left_out: int) -> tuple[Array, Array]:
        """Each channel's scale and zero point."""
        low, high = (
            end + recipe.pull * (whole - end)
            for end, whole in ((lows[left_out], lows.min()), (highs[left_out], highs.max()))
        )
        low, high = (
            np.where(low == high, whole, end) for end, whole in ((low, lows.min()), (high, highs.max()))
        )
        if recipe.exponent is None:
            low, high = -_pooled(-low, slices), _pooled(high, slices)
        encoding = covering(low, high, qconfig).encoding
        scale, zero_point = (channels.spread(x, count) for x in (encoding.scale, encoding.zero_point))
        if recipe.exponent is not None:
            units = scale**recipe.exponent * importance ** ((recipe.exponent - 1) / 2)
            scale = units * _pooled(scale / units, slices)
        return np.minimum(
            scale * recipe.factor, _enough(limits, first - zero_point, last - zero_point)
        ), zero_point

    def error(recipe: _Recipe) -> float:
        scale, zero_point = grid(recipe, left_out=1)
        low, high = ((end - zero_point) * scale for end in (first, last))
        return noise.of_activations(scale, low, high, qconfig.bits) + noise.of_weights(scale)

    def best_factor(recipe: _Recipe, octaves: Array) -> _Recipe:
        return min((_Recipe(recipe.exponent, recipe.pull, recipe.factor * 2**x) for x in octaves), key=error)

    searches = options.calibrator == "mse" and qconfig.bits <= 8
    start = (
        (_HEADROOM if qconfig.bits <= 20 else _WIDE_HEADROOM)
        if options.calibrator == "mse" and not searches
        else 1
    )
    recipes = [_Recipe(None, _PULLS[0] if slices.any() else 1, start)]
    if options.balance and options.granularity != "tensor" and count > 1:
        recipes = [_Recipe(exponent, pull, start) for exponent, pull in itertools.product(_EXPONENTS, _PULLS)]
    if searches:
        recipes = [best_factor(recipe, np.arange(0.5, qconfig.bits / 2 - 5.1, -0.5)) for recipe in recipes]
    recipe = min(recipes, key=error)
    if recipe.exponent is not None:
        apart = _Recipe(1.0, 0, start)  # channels of quite different sizes, such as a table's columns
        apart = best_factor(apart, np.arange(1, -1.1, -0.5)) if searches else apart
        recipe = apart if _FAR_BETTER * error(apart) < error(recipe) else recipe
    recipe = best_factor(recipe, np.linspace(0.375, -0.375, 7)) if searches else recipe
    scale, zero_point = grid(recipe, left_out=0)
    # An input with many bits can spare one, to keep whole numbers such as ids exact.
    is_binary = qconfig.mode == "shift" or (
        point.tensor not in graph.producers and qconfig.bits >= BINARY_BITS
    )
    scale = power_of_two(scale) if is_binary else scale
    encoding = Encoding(*(channels.along(x, point.axis or 0, point.tensor.rank) for x in (scale, zero_point)))
    return QParams(encoding, first, last, qconfig.mode)


def code_range(bits: int, symmetric: bool) -> tuple[int, int]:
    """Affine codes are unsigned, except in 16 bits, which processors multiply signed."""
    half = 1 << (bits - 1)
    return (1 - half, half - 1) if symmetric else (-half, half - 1) if bits == 16 else (0, 2 * half - 1)


def covering(low: Array, high: Array, qconfig: QConfig, codes: tuple[int, int] | None = None) -> QParams:
    """The finest encoding in which zero is exact and each range fits. The ranges include zero."""
    symmetric = qconfig.options.activation_scheme == "symmetric"
    first, last = codes or code_range(qconfig.bits, symmetric)
    if symmetric and first < 0:
        scale = np.maximum(np.maximum(-low, high) / last, _SMALLEST_SCALE)
        return QParams(Encoding(scale), first, last, qconfig.mode)
    steps = last - first
    below = np.rint(steps * -low / np.maximum(high - low, _SMALLEST_SCALE))
    below = np.clip(below, low < 0, steps - (high > 0))
    scale = np.maximum(-low / np.maximum(below, 1), high / np.maximum(steps - below, 1))
    return QParams(Encoding(np.maximum(scale, _SMALLEST_SCALE), first + below), first, last, qconfig.mode)


def power_of_two(scale: Array) -> Array:
    """Rounded up, unless that is by very little."""
    return np.asarray(2.0 ** np.ceil(np.log2(scale) - 0.01))


def _hard_limits(graph: Graph, tensor: Tensor) -> tuple[float, float]:
    node = graph.producers.get(tensor)
    if node and isinstance(node.op, ops.Softmax):
        return 0, 1
    return (node.op.low, node.op.high) if node and isinstance(node.op, ops.Clip) else (-math.inf, math.inf)


def _enough(limits: tuple[float, float], below: Array, above: Array) -> Array:
    """The scale at which the codes below and above the zero point reach all that a tensor can be."""
    sides = (
        np.where(codes, limit / np.where(codes, codes, 1), 0)
        for limit, codes in zip(limits, (below, above), strict=True)
    )
    return np.asarray(np.maximum(np.maximum(*sides), _SMALLEST_SCALE))


def _slices(point: QuantPoint, count: int, granularity: str | int) -> Array:
    """A number for each channel; those with the same one share a range."""
    slices = np.zeros(count, np.int64)
    if isinstance(granularity, int) and count > 1:
        gemm, arriving = point.uses[0].gemm, point.uses[0].channels(point.tensor, point.axis)
        assert gemm and arriving
        depth = weight_matrix(gemm).shape[-1]
        position = np.arange(len(arriving[0]))
        slices[arriving[0]] = position - position % depth % granularity
    return slices


def _pooled(values: Array, slices: Array) -> Array:
    """The greatest of each one's slice."""
    greatest = np.full(slices.max() + 1, -np.inf)
    np.maximum.at(greatest, slices, values)
    return np.asarray(greatest[slices])
