"""Conditions on the lengths, which a model needs beyond their bounds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.dims import Dim, Lengths, Symbol
from intone.errors import IntoneError

_SEARCHED = 1 << 16  # lengths on each side of one that is wanted


@dataclass(frozen=True)
class Guard:
    """A run is refused where its condition is 0."""

    condition: Dim
    text: str  # such as "height is a multiple of 32"


def check_guards(guards: Iterable[Guard], lengths: Lengths) -> None:
    for guard in guards:
        if not dims.evaluate(guard.condition, lengths):
            given = ", ".join(f"{x.name} is {lengths[x.name]}" for x in dims.symbols_in([guard.condition]))
            raise IntoneError(f"the model runs only where {guard.text}, but {given}.")


def nearest_lengths(symbols: Sequence[Symbol], guards: Sequence[Guard], wanted: Lengths) -> dict[str, int]:
    """Lengths that the model takes, for a test of it. Each in turn is the one that passes most guards."""
    lengths = {x.name: min(max(wanted.get(x.name, x.bound), x.least), x.bound) for x in symbols}
    for x in symbols if guards else ():
        near = np.arange(
            max(lengths[x.name] - _SEARCHED, x.least), min(lengths[x.name] + _SEARCHED, x.bound) + 1
        )
        near = near[np.argsort(np.abs(near - lengths[x.name]), kind="stable")]
        passed = (dims.evaluate(guard.condition, lengths | {x.name: near}) != 0 for guard in guards)
        lengths[x.name] = int(near[sum(passed, np.zeros_like(near)).argmax()])
    return lengths
