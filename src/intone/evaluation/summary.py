"""What a user wants to know once a model is quantized."""

from dataclasses import dataclass, replace
from pathlib import Path

from intone.core import dims
from intone.evaluation.clipping import Saturation
from intone.evaluation.metrics import Fidelity, fidelity_of
from intone.quantization.pipeline import Outcome


@dataclass(frozen=True)
class Summary:
    output: str
    float_bytes: int
    bytes: int
    calibration_samples: int
    fidelity: Fidelity  # of the integer program, on some of those
    fixed_shapes: dict[str, tuple[int, ...]]
    open_dimensions: dict[str, int]  # the bound of each
    guards: list[str]  # what a run needs of those
    widened: list[str]
    sample_rate: int | None  # in Hz, of the recordings


def summarize(outcome: Outcome, saved: Path) -> Summary:
    fidelity, saturation = fidelity_of(outcome.model, outcome.compared), Saturation(outcome.model)
    for compared in outcome.compared:
        saturation.add(compared.sample.arrays)
    saturation.warn("Check the options inputs and calibrator.")
    size = saved.stat().st_size
    fixed = {name: tuple(map(dims.most, shape)) for name, shape in outcome.fixed.items()}
    bounds = outcome.model.program.symbols
    least = [f"{x.name} is at least {x.least}" for x in outcome.model.program.lengths if x.least > 1]
    guards = least + [guard.text for guard in outcome.model.program.guards]
    return Summary(
        str(saved),
        outcome.float_bytes,
        size,
        outcome.samples,
        replace(fidelity, reference=outcome.reference if outcome.compared else None),
        fixed,
        bounds,
        guards,
        outcome.widened,
        outcome.model.sample_rate,
    )
