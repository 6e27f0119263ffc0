"""An estimate of the squared error that a point's scales cause in the products that read it."""

import numpy as np

from intone.core.channels import Array
from intone.graph import Graph
from intone.quantization.calibration.im2col import weight_matrix
from intone.quantization.calibration.statistics import Observed
from intone.quantization.points import QuantPoint

# Rounding errors are independent, and later sums and pools average them away. Clipping errors all have
# one sign, and fall on the strongest features.
_CLIPPING_WEIGHT = 8
_FEEDBACK_GAIN = 0.5  # roughly what error feedback leaves of the weights' rounding error


class Noise:
    def __init__(self, graph: Graph, point: QuantPoint, observed: Observed, weight_bits: int) -> None:
        self._bins, count = observed.bins, len(observed.low)
        self._centres, self._weight_levels = self._bins.centres, 2 ** (weight_bits - 1)
        self._rows: list[tuple[Array, Array, int]] = []
        reach = np.zeros(count)
        for use in point.uses:
            if use.gemm and (arriving := use.channels(point.tensor, point.axis)):
                matrix = weight_matrix(use.gemm)
                channel, gain = (x.reshape(len(matrix), 1, -1) for x in arriving)
                np.add.at(reach, channel, np.square(matrix).sum((1, 2), np.float64)[:, None] * gain**2)
                self._rows.append(
                    (channel, (np.abs(matrix).max(2) * gain).astype(np.float32), matrix.shape[2])
                )
        reach = reach if reach.any() else np.ones(count)
        # A skip connection passes on every channel, also one that these products ignore.
        has_others = len(graph.users[point.tensor]) > len(point.uses)
        self.importance: Array = reach + reach.mean() * has_others
        self._weights = self._bins.counts * self.importance[self._bins.channel]
        total, first, second = (
            np.bincount(self._bins.channel, self._bins.counts * self._centres**power, count)
            for power in range(3)
        )
        self._spread = np.maximum(second - first**2 / total, 0)

    def of_activations(self, step: Array, low: Array, high: Array, bits: int) -> float:
        """For each channel's step, and its least and greatest real."""
        step, low, high = (array[self._bins.channel] for array in (step, low, high))
        clipped = self._centres - np.clip(self._centres, low, high)
        rounded = np.minimum(self._centres**2, step**2 / 12)
        # With few bits, rounding errors are no longer small and independent.
        weight = _CLIPPING_WEIGHT ** np.clip((bits - 4) / 4, 0, 1)
        return float((self._weights * (rounded + weight * clipped**2)).sum())

    def of_weights(self, step: Array) -> float:
        """A finer step for a channel makes its weights smaller beside the rest of their row: coarser."""
        relative, total = (step / step.max()).astype(np.float32), 0.0
        for channel, peaks, taps in self._rows:
            row_scales = (peaks * relative[channel]).max(2).astype(np.float64) / self._weight_levels
            codes = (self._spread[channel] / relative[channel].astype(np.float64) ** 2).sum(2) * taps
            total += float((row_scales**2 / 12 * codes).sum())
        return total * _FEEDBACK_GAIN
