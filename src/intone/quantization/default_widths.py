"""The search that every model gets: 8 bits, and more only where the integer program measurably needs them."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from intone.errors import IntoneError
from intone.graph import ops
from intone.model import Model
from intone.quantization.calibration.visit import Visitor
from intone.quantization.mixed_precision import Ladder, Promotion, Steps, search
from intone.quantization.narrow_attention import MOST_GROWTH, attention_matters, narrowed
from intone.quantization.noise import NoiseSource, noise_sources
from intone.quantization.plan import Plan
from intone.quantization.planner import Planner, Widths
from intone.quantization.sensitivity import Effect, sensitivity
from intone.quantization.verification import FAILING, Measurement, Verifier

log = logging.getLogger(__name__)

_REPAIRED = 10**-3.0  # 30 dB: what a failing model is raised to
_GOOD = 10**-3.0  # 30 dB: up to here, only what is worth it gets more bits
_WORD = 12  # the bits of an operand that is multiplied as a 16-bit word, with 32-bit sums
_FEW, _MOST = 2, 0.7  # sources, and their share of the noise
_CHEAP, _NOTABLE = 0.025, 0.1  # of the cost at 8 bits, and of the noise


@dataclass(frozen=True)
class Trial:
    widths: Widths
    plan: Plan
    model: Model
    measured: Measurement

    @property
    def noise(self) -> float:
        return self.measured.noise


class _Trials:
    """Only the latest is kept, since a plan is as large as its model."""

    def __init__(
        self, planner: Planner, visitor: Visitor, build: Callable[[Plan], Model], verifier: Verifier
    ) -> None:
        self._planner, self._visitor, self._build, self._verifier = planner, visitor, build, verifier
        self._latest: Trial | None = None
        self._measured: tuple[Widths | None, list[Effect]] = None, []
        self._narrow: list[NoiseSource] = []  # the operands of GEMMs that start as bytes, if the model fails
        self.is_the_users = False  # most of the noise comes from widths that the user chose

    def at(self, widths: Widths) -> Trial:
        earlier = self._latest
        if earlier is None or earlier.widths != widths:
            plan = self._planner.plan(widths, (earlier.widths, earlier.plan) if earlier else None)
            model = self._build(plan)
            earlier = self._latest = Trial(widths, plan, model, self._verifier.measure(model))
            log.debug("with %d tensors at more bits: %s", len(widths), earlier.measured)
        return earlier

    def of(self, steps: Steps) -> Trial:
        free = {x.subject: _WORD for x in _partners(steps, self._narrow)}
        return self.at(free | {step.source.subject: step.bits for step in steps})

    def effects(self, trial: Trial) -> list[Effect]:
        if self._measured[0] != trial.widths:
            sources, hardest = (
                noise_sources(trial.plan, self._planner.points),
                self._verifier.hardest(trial.measured),
            )
            self._measured = (
                trial.widths,
                sensitivity(trial.plan, sources, self._visitor, hardest, centred=True),
            )
        return self._measured[1]

    def ladder(self, steps: Steps) -> Ladder:
        trial, planner = self.of(steps), self._planner

        def widths(source: NoiseSource) -> list[int]:
            return [
                x
                for x in planner.widths(source.subject, source.bits)
                if x > trial.widths.get(source.subject, 0)
            ]

        ladder = Ladder.of(effects := self.effects(trial), widths)
        if not steps and trial.noise > self._verifier.tolerated:
            self._narrow = [x.source for x in effects if _WORD in widths(x.source)]
        self.is_the_users = planner.options.sets_widths and ladder.removable < ladder.total / 4
        return Ladder((), ladder.total) if self.is_the_users else ladder


def verified(planner: Planner, visitor: Visitor, build: Callable[[Plan], Model], verifier: Verifier) -> Trial:
    """A program that follows the original, or one that fails by the user's own choice."""
    trials = _Trials(planner, visitor, build, verifier)
    noises: dict[Steps, float] = {}

    def excess(steps: Steps) -> float:
        noises[steps] = noise = trials.of(steps).noise
        return noise / _REPAIRED if noise > verifier.tolerated else 0

    steps = search(excess, trials.ladder)[-1]
    best = trials.of(steps)
    if best.noise > FAILING:
        best = best if trials.is_the_users else trials.at(planner.widest())
        if best.noise > FAILING:
            if not planner.options.sets_widths:
                raise IntoneError(verifier.explain(best.model, best.measured))
            least = min(noises.values())
            best = trials.of(next(steps for steps, noise in noises.items() if noise <= 1.25 * least))
    elif best.noise > _GOOD and (more := _worthwhile(trials.ladder(steps), best.noise)):
        wider = trials.of(steps + more)
        best = wider if wider.noise < best.noise else best
    raised = [x for x in noise_sources(best.plan, planner.points) if x.subject in best.widths]
    # A model that needed more bits has none to spare.
    is_free = not (raised or planner.options.sets_widths or planner.graph.has_quantizers)
    if (
        is_free
        and attention_matters(planner.graph, planner.samples.typical_lengths)
        and (fewer := narrowed(trials.effects(best), planner.graph))
    ):
        narrower = trials.at(fewer)
        best = narrower if narrower.noise <= min(MOST_GROWTH * best.noise, verifier.tolerated) else best
    names = tuple(dict.fromkeys(f"{source}: {source.bits} bits" for source in raised))
    for name in names:
        log.info("%s", name)
    return dataclasses.replace(best, plan=dataclasses.replace(best.plan, widened=names))


def _partners(steps: Steps, narrow: Sequence[NoiseSource]) -> list[NoiseSource]:
    """A GEMM with one wide operand multiplies words, so the other's bits take no time.

    They guard against inputs that the few hardest samples do not stand for.
    """

    def has_room(op: ops.Op) -> bool:  # Winograd's transforms need the spare bits
        return not isinstance(op, ops.Conv) or op.groups > 1 or op.window.taps == 1

    widest = {node: step.bits for step in sorted(steps, key=lambda x: x.bits) for node in step.source.nodes}
    wide = {node for node, bits in widest.items() if bits == _WORD and has_room(node.op)}
    return [source for source in narrow if wide.issuperset(source.nodes)]


def _worthwhile(ladder: Ladder, noise: float) -> Steps:
    """Steps that cost next to nothing. Or the few that remove most of the noise, then most of the rest."""
    ranked, left, chosen = sorted(ladder.steps, key=lambda step: -step.gain), ladder.total, list[Promotion]()
    while left > (goal := ladder.total * _GOOD / noise):
        firsts = (ranked[len(chosen) :][: count + 1] for count in range(_FEW))
        if not (few := next((x for x in firsts if sum(step.gain for step in x) >= _MOST * left), None)):
            break
        chosen, left = chosen + few, left - sum(step.gain for step in few)
    chosen = chosen[:-1] if chosen and left + chosen[-1].gain <= goal else chosen
    cheap = (x for x in ladder.steps if x.cost < _CHEAP and x.gain > _NOTABLE * ladder.total)
    return tuple(sorted(dict.fromkeys([*chosen, *cheap]), key=lambda step: step.bits))
