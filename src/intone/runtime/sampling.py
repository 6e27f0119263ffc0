"""Choosing the next token, in integers. docs/language-models.md defines each step."""

from numbers import Integral, Real

import numpy as np

from intone.core.channels import Array
from intone.core.exp2 import exp2
from intone.errors import IntoneError

ONE = 1 << 16  # the temperature and top-p are whole multiples of its inverse
LOG2_E = 6196328019  # times 2**32
MOST_TEMPERATURE = 1000
REACH = 17  # temperatures below the greatest logit, where the weight is 0
_MASK = 2**64 - 1


def _whole(name: str, given: object, most: int) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or not 0 <= int(given) <= most:
        raise IntoneError(f"{name} cannot be {given!r}: it must be a whole number, 0 to {most}.")
    return int(given)


def _fraction(name: str, given: object, most: int) -> int:
    if isinstance(given, bool) or not isinstance(given, Real) or given < 0 or not given <= most:
        raise IntoneError(f"{name} cannot be {given!r}: it must be a number, 0 to {most}.")
    return int(float(given) * ONE + 0.5)


class Sampler:
    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int) -> None:
        self._temperature = _fraction("temperature", temperature, MOST_TEMPERATURE)
        self._top_k, self._top_p = _whole("top_k", top_k, 2**31 - 1), _fraction("top_p", top_p, 1)
        self._state = _whole("seed", seed, _MASK)

    def _random(self) -> int:
        """SplitMix64."""
        x = self._state = self._state + 0x9E3779B97F4A7C15 & _MASK
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
        return x ^ x >> 31

    def __call__(self, logits: Array) -> int:
        """From codes with 16 bits of fraction. Equal logits are kept or dropped together."""
        if not self._temperature:
            return int(logits.argmax())
        ids = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            ids = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        behind = np.minimum(int(logits.max()) - logits[ids].astype(np.int64), REACH * self._temperature)
        weights = exp2(behind * (LOG2_E // self._temperature) >> 16)
        if self._top_p < ONE:
            order = np.argsort(behind)
            sums = weights[order].cumsum()
            last = order[np.searchsorted(sums, -(-int(sums[-1]) * self._top_p // ONE))]
            weights *= behind <= behind[last]
        sums = weights.cumsum()
        return int(ids[np.searchsorted(sums, self._random() % int(sums[-1]), side="right")])
