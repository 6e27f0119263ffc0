"""Telling inputs that were prepared wrongly from the ordinary tails of the calibrated range.

Each sample is judged by itself. Distances are in reaches: a reach goes from zero, or from the end of the
range that is nearest to zero, to the farther end. What is *lost* is the sum of squares of the distances
beyond the range, and what is *kept* is that of the clipped values.

The constants suit ranges that about 100 samples showed. Of new Gaussian and Laplace samples, under 0.1%
are then refused, and of log-normal ones up to 0.5% even where each column has a range of its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.errors import IntoneError
from intone.model.interface import Interface
from intone.model.ports import Port, select

_OUTLIER = 3.3  # lost by one value at 2.8 times the range
_OUTLIER_SHARE = 2 / 3  # of what is kept, so 40% of the whole
_FAR = 1 / 8
_MANY_SHARE = 0.01  # of what is kept: noise at 20 dB


def _harmless(size: int) -> float:
    """What a sample of so many values may always lose."""
    return 0.5 + 0.001 * size


def _many(size: int) -> float:
    """More values than chance puts far beyond their ranges, even if each range rests on 100 values."""
    return 1 + 0.45 * math.sqrt(size) + 0.015 * size


def origin_and_reach(port: Port) -> tuple[Array, Array]:
    """In codes, for each channel of a calibrated input."""
    assert port.calibrated
    low, high = port.calibrated
    origin = np.clip(port.encoding.zero_point, low, high)
    return origin, np.maximum(np.maximum(origin - low, high - origin), 1)


def harmless_loss(port: Port, size: int) -> float:
    """A sample that loses no more passes. In codes squared, and with room for sums in float32."""
    return 0.9 * _harmless(size) * float(origin_and_reach(port)[1].min()) ** 2


@dataclass(frozen=True)
class Clipping:
    """What the calibrated range cuts off a batch."""

    port: Port
    reals: Array
    beyond: Array  # how far each value lies outside
    gross: Array  # whether each sample is refused

    @staticmethod
    def of(port: Port, given: Any) -> "Clipping":
        assert port.calibrated
        reals, (origin, reach) = np.atleast_1d(np.asarray(given, np.float64)), origin_and_reach(port)
        axis = port.batch_axis or 0
        count = 1 if port.batch_axis is None else reals.shape[axis] // dims.most(port.shape[axis])
        size = reals.size // max(count, 1)

        def sums(array: Array) -> Array:
            return np.asarray(np.moveaxis(array, axis, 0).reshape(count, size).sum(1))

        with np.errstate(over="ignore"):
            codes = reals / port.encoding.scale + port.encoding.zero_point
            clipped = np.clip(codes, *port.calibrated)
            beyond = np.maximum(np.abs(codes - clipped) - 1, 0) / reach  # one code may be rounding
            lost, kept = sums(beyond**2), sums(((clipped - origin) / reach) ** 2)
        ranges = max(port.encoding.scale.size, reach.size)  # each is another chance for a long tail
        has_outlier = lost > np.maximum(_OUTLIER * math.sqrt(ranges), _OUTLIER_SHARE * kept)
        has_many = (sums(beyond > _FAR) > _many(size)) & (lost > _MANY_SHARE * kept)
        return Clipping(port, reals, beyond, (lost > _harmless(size)) & (has_outlier | has_many))

    def describe(self, index: int, columns: tuple[str, ...] = ()) -> str:
        """Both ranges for one sample, narrowed to a channel where that one is to blame."""
        port, place = self.port, ""
        reals, beyond = port.sample(self.reals, index), port.sample(self.beyond, index)
        low, high = (np.broadcast_to(end, reals.shape) for end in real_range(port))
        axes = channels.long_axes(reals)
        axis = axes[0] if len(axes) == 1 else port.encoding.axis
        if axis is not None:
            parts = np.moveaxis(np.minimum(beyond, 1e30), axis, 0).reshape(reals.shape[axis], -1).sum(1)
            worst = int(parts.argmax())
            if parts[worst] > 0.9 * parts.sum() or low.min() <= reals.min() <= reals.max() <= high.max():
                name = f' ("{columns[worst]}")' if len(columns) == len(parts) else ""
                place = f" in {'column' if len(axes) == 1 else 'channel'} {worst}{name}"
                reals, low, high = (x.take(worst, axis) for x in (reals, low, high))
        return f"has {span(reals, reals)}{place}, but the model was made for {span(low, high)}"


def real_range(port: Port) -> tuple[Array, Array]:
    assert port.calibrated
    low, high = ((code - port.encoding.zero_point) * port.encoding.scale for code in port.calibrated)
    return low, high


def span(lows: Array, highs: Array) -> str:
    """From the least to the greatest, with enough digits to tell them apart."""
    low, high = float(lows.min()), float(highs.max())
    digits = 4 if high - low > 0.01 * abs(high) else 7
    least, most = (f"{float(f'{end:.{digits}g}'):.9g}" for end in (low, high))  # 12000, and not 1.2e+04
    return f"the value {least}" if low == high else f"values from {least} to {most}"


def check_ranges(model: Interface, inputs: Mapping[str, Any]) -> None:
    """Refuse gross clipping. The inputs have passed every other check."""
    for port, given in zip(model.inputs, select(model.inputs, inputs), strict=True):
        if port.calibrated and (clipping := Clipping.of(port, given)).gross.any():
            index = int(clipping.gross.argmax())
            sample = f" of sample {index}" if len(clipping.gross) > 1 else ""
            raise IntoneError(
                f'input "{port.name}"{sample} {clipping.describe(index, model.columns)}. Prepare it as the '
                "calibration samples were, or quantize again with samples like it. "
                "To run it clipped to that range, pass saturate=True (--saturate)."
            )


def encoded(model: Interface, inputs: Mapping[str, Any], saturate: bool) -> dict[str, Array]:
    codes = model.encode(inputs)
    if not saturate:
        check_ranges(model, inputs)
    return codes
