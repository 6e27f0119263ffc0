"""The 16-bit encoding of a point whose products scale each row at run time.

A row's step follows from its largest code, so one large channel coarsens all the others. Each channel is
therefore centred on its mean, and scaled down by a share of its spread, which its weights take up.
"""

import numpy as np

from intone.core import channels
from intone.core.encoding import Encoding
from intone.graph import Graph
from intone.quantization.activations import power_of_two
from intone.quantization.calibration import calibrators
from intone.quantization.calibration.statistics import Observed
from intone.quantization.error_model import Noise
from intone.quantization.plan import PerTokenScale, QParams
from intone.quantization.points import QuantPoint
from intone.quantization.qconfig import QConfig

_LIMIT = 2**15 - 1
_HEADROOM = 8  # a channel that no sample excited can be the largest for a new one
_EXPONENT = 0.5  # the share of the channels' differences that goes to the weights
_MOMENT = 4  # a channel's spread is this norm of its values, so that its rare peaks count
_PULL = 1.0  # of the mean spread, added to each channel's


def per_token_qparams(graph: Graph, point: QuantPoint, observed: Observed, qconfig: QConfig) -> QParams:
    options, bins, count = qconfig.options, observed.bins, len(observed.low)
    symmetric = options.activation_scheme == "symmetric"
    mean, units = np.zeros(count), np.ones(count)
    if options.balance and options.granularity != "tensor":
        total = np.bincount(bins.channel, bins.counts, count)
        if not symmetric and not point.keeps_zero:
            mean = np.bincount(bins.channel, bins.counts * bins.centres, count) / total
        if point.can_balance:
            powers = bins.counts * np.abs(bins.centres - mean[bins.channel]) ** _MOMENT
            spread = (np.bincount(bins.channel, powers, count) / total) ** (1 / _MOMENT)
            spread += _PULL * spread.mean() or 1.0
            importance = Noise(graph, point, observed, options.weight_bits or 8).importance
            units = spread**_EXPONENT * (importance + _PULL**2 * importance.mean()) ** ((_EXPONENT - 1) / 2)
    least, most = calibrators.limits(observed, options, 16)
    low, high = (np.clip(end, least, most) for end in (observed.low, observed.high))
    reach = (np.maximum(mean - np.minimum(low, 0), np.maximum(high, 0) - mean) / units).max() or 1.0
    scale = units * reach * (_HEADROOM if options.calibrator == "mse" else 1) / _LIMIT
    scale = power_of_two(scale) if qconfig.mode == "shift" else scale
    numbers = (channels.along(x, point.axis or 0, point.tensor.rank) for x in (scale, np.rint(-mean / scale)))
    rows = PerTokenScale(qconfig.bits, symmetric) if qconfig.bits < 16 else None
    return QParams(Encoding(*numbers), -_LIMIT, _LIMIT, qconfig.mode, rows)
