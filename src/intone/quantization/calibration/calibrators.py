"""How much of what was observed a range should cover."""

import numpy as np

from intone.core.channels import Array
from intone.quantization.calibration.statistics import Observed
from intone.quantization.options import LayerOptions

_SIGMA_GAIN = 0.95  # sigma clips only where that saves at least a twentieth of the range
_ENTROPY_BINS = 2048


def limits(observed: Observed, options: LayerOptions, bits: int) -> tuple[float, float]:
    """Where the whole tensor is clipped. `mse` clips later, when the channels get their scales."""
    low, high = float(observed.low.min()), float(observed.high.max())
    reach = max(-low, high)
    match options.calibrator:
        case "moving-average":
            average = observed.extremes[0].astype(np.float64)
            for extremes in observed.extremes[1:]:
                average = options.momentum * average + (1 - options.momentum) * extremes
            return float(average[0]), float(average[1])
        case "percentile":
            bins, share = observed.bins, options.percentile / 100
            return bins.quantile(1 - share), bins.quantile(share)
        case "sigma":
            bins = observed.bins
            mean = np.average(bins.centres, weights=bins.counts)
            deviation = np.sqrt(np.average((bins.centres - mean) ** 2, weights=bins.counts))
            bound = float(abs(mean) + options.sigma_lambda * deviation)
            reach = bound if bound < _SIGMA_GAIN * reach else reach
        case "entropy" if reach > 0 and bits <= 8:
            levels = 2 ** (bits - (low < 0 < high))
            reach *= _least_divergence(observed.bins.magnitudes(_ENTROPY_BINS, reach), levels)
    return max(low, -reach), min(high, reach)


def _least_divergence(counts: Array, levels: int) -> float:
    """The share of the range at which rounding to `levels` changes the distribution least."""

    def divergence(stop: int) -> float:
        kept, level = counts[:stop], np.arange(stop) * levels // stop
        clipped = np.r_[kept[:-1], counts[stop - 1 :].sum()]
        filled = clipped > 0
        rounded = (np.bincount(level, kept) / np.maximum(np.bincount(level, filled), 1))[level]
        # Both are shares of all values, so clipping most of them away cannot look faithful.
        p, q = clipped[filled] / counts.sum(), rounded[filled] / counts.sum()
        return float((p * np.log(p / np.maximum(q, 1e-12))).sum())

    return min(range(len(counts), max(levels, 16) - 1, -8), key=divergence) / len(counts)
