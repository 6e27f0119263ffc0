"""What to try next, as options to paste."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from intone.core import system
from intone.evaluation.diagnosis import Diagnosis
from intone.evaluation.metrics import decibels
from intone.quantization.mixed_precision import Ladder, Promotion, by_node, option_widths
from intone.quantization.sensitivity import Effect

_DOMINANT = 0.5  # of the noise: a layer with more gets advice of its own
_SMALL = 1e-3  # of the signal: 30 dB, from which few uses would notice more bits
_NOTABLE = 0.1
_MOST_STEPS = 8
_CLIPPED = 0.01  # of the values; at 8 bits, calibration clips far fewer
_SPARE = 0.25  # more noise, or 1 dB, for a smaller file
_NARROW_BITS = 4
_LEAST_SAVING = 0.05  # of the weights' bits


@dataclass(frozen=True)
class Advice:
    reason: str
    options: str  # flags of `intone quantize`, quoted for a POSIX shell


def advise(found: Diagnosis) -> list[Advice]:
    total = sum(effect.noise for effect in found.effects)
    if not total:
        return []
    steps = Ladder.of(found.effects, option_widths).steps
    return [
        *_outputs(found, total),
        *_clipping(found, total),
        *(_wider(found, steps, total) if total > _SMALL else ()),
        *_narrower(found, total),
    ]


def _flags(layers: Mapping[str, Mapping[str, Any]]) -> str:
    entries = (
        f"{glob.escape(name)}:{','.join(f'{option}={value}' for option, value in options.items())}"
        for name, options in layers.items()
    )
    return " ".join(f"--layers {system.quoted(entry)}" for entry in entries)


def _change(before: float, after: float) -> str:
    return (
        f"In the simulation, SQNR goes from {decibels(1, before):.1f} to {decibels(1, max(after, 0)):.1f} dB."
    )


def _outputs(found: Diagnosis, total: float) -> Iterator[Advice]:
    noise = sum(effect.noise for effect in found.effects if effect.source.kind == "output")
    if noise > _NOTABLE * total:
        reason = f"Rounding the outputs causes {noise / total:.0%} of the noise. Leave them wide."
        yield Advice(f"{reason} {_change(total, total - noise)}", "--output-bits 32")


def _clipping(found: Diagnosis, total: float) -> Iterator[Advice]:
    noise = {effect.source: effect.noise for effect in found.effects}
    for histogram in found.inside.histograms:
        source = histogram.source
        if (
            source.kind == "input"
            and source.bits >= 8
            and histogram.clipped > _CLIPPED
            and noise[source] > _NOTABLE * total
        ):
            yield Advice(
                f'{histogram.clipped:.1%} of what "{source.node.name}" reads is clipped. Calibrate '
                "on samples like these, and let the range cover all that they show.",
                _flags({node.name: {"calibrator": "minmax"} for node in source.nodes}),
            )


def _wider(found: Diagnosis, steps: Sequence[Promotion], total: float) -> Iterator[Advice]:
    first, chosen = found.layers[0], list[Promotion]()
    if first.share > 100 * _DOMINANT:
        # As far as its noise stands out from the rest.
        least = total * min(1 - first.share / 100, _NOTABLE)
        chosen = [step for step in steps if step.source.node.name == first.node and step.gain > least]
        reason = f'"{first.node}" causes {first.share:.0f}% of the noise. Give it more bits.'
    else:
        for step in sorted(steps, key=lambda step: -step.gain)[:_MOST_STEPS]:
            if sum(earlier.gain for earlier in chosen) < total / 2:
                chosen.append(step)
        reason = "No layer causes most of the noise. To gain accuracy, give the noisiest more bits."
    if chosen:
        yield Advice(
            f"{reason} {_change(total, total - sum(x.gain for x in chosen))}", _flags(by_node(chosen))
        )


def _narrower(found: Diagnosis, total: float) -> Iterator[Advice]:
    sizes = {x: x.source.size for x in found.effects if x.source.kind == "weights"}
    savings = {
        x: size * (x.source.bits - _NARROW_BITS) for x, size in sizes.items() if x.source.bits > _NARROW_BITS
    }
    chosen, added = list[Effect](), 0.0
    for effect in sorted(savings, key=lambda x: x.at(_NARROW_BITS) / savings[x]):
        more = effect.at(_NARROW_BITS) - effect.noise
        if added + more <= _SPARE * total and len(chosen) < _MOST_STEPS:
            chosen, added = [*chosen, effect], added + more
    saved = sum(savings[x] for x in chosen) / (sum(size * x.source.bits for x, size in sizes.items()) or 1)
    if saved > _LEAST_SAVING and found.layers[0].share <= 100 * _DOMINANT:
        reason = f"For weights that are {saved:.0%} smaller, give the quietest fewer bits."
        layers = {x.source.node.name: {"weight_bits": _NARROW_BITS} for x in chosen}
        yield Advice(f"{reason} {_change(total, total + added)}", _flags(layers))
