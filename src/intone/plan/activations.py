"""The encoding of each site: a scale for each channel, balanced against the weights that read it."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from intone import channels
from intone.calibrate import Observed, Site, calibrators
from intone.calibrate.patches import weight_matrix
from intone.channels import Array
from intone.encoding import Encoding
from intone.frontend import Graph, Tensor
from intone.frontend.graph import PRODUCTS
from intone.options import LayerOptions, Options, RequantizeMode
from intone.plan.plan import Rounding

import os
X = lambda k, d: float(os.environ.get(k, d))
_HEADROOM = 2  # of 16-bit ranges, where one bit costs less than clipping a value that no sample showed
_STORED_BITS = 15  # one under 16, so that rescaling such codes always fits a 32-bit product
_SMALLEST_SCALE = 1e-30


@dataclass(frozen=True)
class Wish:
    """The options that hold at one site."""

    options: LayerOptions
    bits: int
    is_given: bool  # the user chose the bits, so they are never raised
    mode: RequantizeMode


def wish_for(graph: Graph, site: Site, options: Options) -> Wish:
    """Of several readers, the one that asks for most bits decides; then one that `layers` names."""
    readers = [use.node for use in site.uses] or graph.users[site.tensor]

    def rank(names: tuple[str, ...]) -> tuple[int, bool]:
        return options.for_layer(names).activation_bits or 8, bool(options.overrides(names))

    own = options.for_layer(max((node.names for node in readers), key=rank, default=()))
    given = own.activation_bits
    # No product reads a shortcut or a pool's input, so it is wide by default and never under 8 bits.
    bits = (given or 8) if site.uses else max(given or _STORED_BITS, 8)
    return Wish(own, bits, given is not None, output_mode(graph, site.tensor, options))


def output_mode(graph: Graph, tensor: Tensor, options: Options) -> RequantizeMode:
    """The option `requantize` of the layer whose sums end in this tensor."""
    order, node = list(graph.users), graph.producers.get(tensor)
    while node and "requantize" not in options.overrides(node.names) and node.op not in (*PRODUCTS, "MatMul"):
        node = graph.producers.get(max(node.variables, key=order.index))
    return options.for_layer(node.names if node else ()).requantize


def code_range(bits: int, symmetric: bool) -> tuple[int, int]:
    """Affine codes are unsigned, except in 16 bits, which processors multiply signed."""
    half = 1 << (bits - 1)
    return (1 - half, half - 1) if symmetric else (-half, half - 1) if bits == 16 else (0, 2 * half - 1)


def site_rounding(graph: Graph, site: Site, observed: Observed, wish: Wish) -> Rounding:
    options, count = wish.options, len(observed.low)
    floor, ceiling = _hard_limits(graph, site.tensor)
    least, most = calibrators.limits(observed, options, wish.bits)
    low = np.minimum(np.clip(observed.low, least, most), 0)
    high = np.maximum(np.clip(observed.high, least, most), 0)
    if wish.bits > 8 and options.calibrator == "mse":
        low, high = np.maximum(low * _HEADROOM, min(floor, 0)), np.minimum(high * _HEADROOM, max(ceiling, 0))

    importance = _importance(site, count)
    slices = _slices(site, count, options.granularity)
    if options.balance and options.granularity != "tensor" and count > 1:
        units = _balanced(site, high - low, importance)
    else:
        units = np.ones(count)
        low, high = -_pooled(-low, slices), _pooled(high, slices)
    whole = covering(low, high, wish)
    needed = channels.spread(whole.encoding.scale, count)
    scale = units * _pooled(needed / units, slices)
    scale = np.where(scale > _SMALLEST_SCALE, scale, scale.max() if scale.max() > _SMALLEST_SCALE else _SMALLEST_SCALE)
    zero_point = channels.spread(whole.encoding.zero_point, count)

    if options.calibrator == "mse" and wish.bits <= 8:

        def grid(factor: float) -> tuple[Array, Array, Array]:
            step = scale * factor
            return step, (whole.low - zero_point) * step, (whole.high - zero_point) * step

        scale = scale * X("HEAD", 1) * calibrators.least_error(observed.bins, importance, grid, wish.bits)
    if wish.mode == "shift":
        scale = power_of_two(scale)
    encoding = Encoding(*(channels.along(x, site.axis or 0, site.tensor.rank) for x in (scale, zero_point)))
    return dataclasses.replace(whole, encoding=encoding)


def covering(low: Array, high: Array, wish: Wish, codes: tuple[int, int] | None = None) -> Rounding:
    """The finest encoding in which zero is exact and each range fits. The ranges include zero."""
    symmetric = wish.options.activation_scheme == "symmetric"
    first, last = codes or code_range(wish.bits, symmetric)
    if symmetric and first < 0:
        scale = np.maximum(np.maximum(-low, high) / last, _SMALLEST_SCALE)
        return Rounding(Encoding(scale), first, last, wish.mode)
    steps = last - first
    below = np.rint(steps * -low / np.maximum(high - low, _SMALLEST_SCALE))
    below = np.clip(below, low < 0, steps - (high > 0))
    scale = np.maximum(-low / np.maximum(below, 1), high / np.maximum(steps - below, 1))
    return Rounding(Encoding(np.maximum(scale, _SMALLEST_SCALE), first + below), first, last, wish.mode)


def power_of_two(scale: Array) -> Array:
    """Rounded up, unless that is by very little."""
    return np.asarray(2.0 ** np.ceil(np.log2(scale) - 0.01))


def _hard_limits(graph: Graph, tensor: Tensor) -> tuple[float, float]:
    node = graph.producers.get(tensor)
    return (node.attributes["min"], node.attributes["max"]) if node and node.op == "Clip" else (-math.inf, math.inf)


def _importance(site: Site, count: int) -> Array:
    """How much squared error in each channel reaches the outputs of the products that read it."""
    total = np.zeros(count)
    for use in site.uses:
        if use.node.op in PRODUCTS and (arriving := use.channels(site.tensor, site.axis)):
            squares = np.square(weight_matrix(use.node), dtype=np.float64).sum((1, 2)).ravel()
            np.add.at(total, arriving[0], squares * arriving[1] ** 2)
    return total if total.any() else np.ones(count)


def _balanced(site: Site, spans: Array, importance: Array) -> Array:
    """Each channel's scale, up to a common factor.

    A finer scale for a channel makes its weights smaller beside the others of their row, and so coarser.
    The square root shares that loss evenly. A depthwise layer has no others, and loses nothing.
    """
    spans = np.maximum(spans, spans.max() / X("FLOOR", 64)) if spans.any() else np.ones_like(spans)
    if all(weight_matrix(use.node).shape[-1] == 1 for use in site.uses):
        return spans ** X("DW", 0.75)
    reach = np.sqrt(importance)
    a = X("ALPHA", 0.5)
    return np.asarray(spans**a / np.maximum(reach, reach.max() / X("WFLOOR", 64)) ** (1 - a))


def _slices(site: Site, count: int, granularity: str | int) -> Array:
    """A number for each channel; those with the same one share a range."""
    slices = np.zeros(count, np.int64)
    for use in site.uses[:1] if isinstance(granularity, int) and count > 1 else ():
        arriving, depth = use.channels(site.tensor, site.axis), weight_matrix(use.node).shape[-1]
        assert arriving is not None
        position = np.arange(len(arriving[0]))
        slices[arriving[0]] = position - position % depth % granularity
    return slices


def _pooled(values: Array, slices: Array) -> Array:
    """The greatest of each one's slice."""
    greatest = np.full(slices.max() + 1, -np.inf)
    np.maximum.at(greatest, slices, values)
    return np.asarray(greatest[slices])
