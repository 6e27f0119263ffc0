"""The order in which to widen: most noise removed for the least cost first."""

import glob
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from intone.evaluation.sensitivity import Effect
from intone.evaluation.simulated import NoiseSource
from intone.model import Model
from intone.quantization.options import Options

_WIDTHS = 4, 8, 16  # in between, nothing runs faster than at the next one
_WIDE_ALREADY = 15
_NO_NOISE = 1e-12  # float32's own rounding


@dataclass(frozen=True)
class Promotion:
    """One source, to the next width."""

    source: NoiseSource
    bits: int
    gain: float  # the noise that it is expected to remove
    cost: float


def ladder(model: Model, effects: Sequence[Effect], options: Options) -> list[Promotion]:
    """`options` are those of the model, as far as they are known."""
    shares, steps = _shares(model, [effect.source for effect in effects]), []
    for effect in (effect for effect in effects if effect.source.kind != "output"):
        source = effect.source
        # Codes that occur may need a bit less than was asked for, as symmetric ones do after a ReLU.
        bits = max(source.bits, getattr(options.for_layer(source.node.names), source.option) or 0)
        unused = bits - source.bits
        for wider in (width for width in _WIDTHS if bits < min(width, _WIDE_ALREADY)):
            gain = effect.at(bits - unused) - effect.at(wider - unused)
            steps.append(Promotion(source, wider, gain, shares[source] * (wider - bits)))
            bits = wider
    return sorted((step for step in steps if step.gain > _NO_NOISE), key=lambda step: -step.gain / step.cost)


def _shares(model: Model, sources: Sequence[NoiseSource]) -> dict[NoiseSource, float]:
    """What a bit costs: its share of all weights or of all activations, plus that of all products."""
    work = Counter[str]()
    for value in model.program.values:
        work[value.origin.node] += value.cost * value.op.is_product
    sizes = {own: math.prod((own.tensor or own.node.inputs[1]).largest) for own in sources}
    totals = Counter[str]()
    for source, size in sizes.items():
        totals[source.kind] += size
    return {
        own: size / totals[own.kind] + sum(work[node.name] for node in own.nodes) / (work.total() or 1)
        for own, size in sizes.items()
    }


def widths(steps: Iterable[Promotion]) -> dict[str, dict[str, int]]:
    """The options that take these steps, by node."""
    found: dict[str, dict[str, int]] = {}
    for step in steps:
        own = found.setdefault(step.source.node.name, {})
        own[step.source.option] = max(step.bits, own.get(step.source.option, 0))
    return found


def as_layers(options: Options, steps: Sequence[Promotion]) -> dict[str, dict[str, Any]]:
    """The option `layers` with these steps last, where they win. All else that held for their nodes stays."""
    layers = {pattern: dict(own) for pattern, own in options.layers.items()}
    names = {step.source.node.name: step.source.node.names for step in steps}
    for name, own in widths(steps).items():
        pattern = glob.escape(name)
        layers[pattern] = (options.overrides(names[name]) if layers.pop(pattern, None) else {}) | own
    return layers
