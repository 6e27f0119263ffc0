"""What a user wants to know once a model is quantized."""

from dataclasses import dataclass
from pathlib import Path

from intone.core import dims
from intone.evaluation.clipping import Saturation
from intone.evaluation.metrics import Fidelity, Meter
from intone.quantization.pipeline import Outcome
from intone.runtime import Session


@dataclass(frozen=True)
class Summary:
    output: str
    float_bytes: int
    bytes: int
    calibration_samples: int
    fidelity: Fidelity  # of the integer program, on some of those
    fixed_shapes: dict[str, tuple[int, ...]]
    open_dimensions: dict[str, int]  # the bound of each
    widened: list[str]


def summarize(outcome: Outcome, saved: Path) -> Summary:
    session, meter, saturation = (
        Session(outcome.model, saturate=True),
        Meter(outcome.model),
        Saturation(outcome.model),
    )
    for probe in outcome.probes:
        meter.add(probe.without_padding(probe.expected), probe.without_padding(session.run(probe.inputs)))
        saturation.add(probe.inputs)
    saturation.warn("Check the options inputs and calibrator.")
    size = saved.stat().st_size
    fixed = {name: tuple(map(dims.most, shape)) for name, shape in outcome.fixed.items()}
    bounds = outcome.model.program.symbols
    return Summary(
        str(saved), outcome.float_bytes, size, outcome.samples, meter.result(), fixed, bounds, outcome.widened
    )
