"""Noticing inputs far outside the range that a model was calibrated for."""

import logging
from collections import Counter
from collections.abc import Mapping

import numpy as np

from intone.core.channels import Array
from intone.core.encoding import MASKING
from intone.model import Model

log = logging.getLogger(__name__)

_SUSPECT = 0.05  # of the values; calibration clips far fewer
_FEW_CODES = 16  # a quantizer with no more than these saturates by design


class Saturation:
    def __init__(self, model: Model) -> None:
        self._model, self._seen, self._beyond = model, Counter[str](), Counter[str]()

    def add(self, sample: Mapping[str, Array]) -> None:
        for port in self._model.inputs:
            own, reals = self._model.program.inputs[port.name].range, sample[port.name]
            if own.most - own.least < _FEW_CODES and port.is_real:
                continue
            if port.is_mask:  # anything lower means the same
                reals = np.maximum(reals, -MASKING)
            codes = reals / port.encoding.scale + port.encoding.zero_point
            self._seen[port.name] += codes.size
            self._beyond[port.name] += int(((codes < own.least - 1) | (codes > own.most + 1)).sum())

    def warn(self, advice: str = "Are the samples prepared as for calibration?") -> None:
        for name, count in self._beyond.items():
            if count > _SUSPECT * self._seen[name]:
                log.warning(
                    'input "%s": %.0f%% of the values saturate. %s',
                    name,
                    100 * count / self._seen[name],
                    advice,
                )
