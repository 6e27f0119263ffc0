"""What a user wants to know once a model is quantized."""

from dataclasses import dataclass
from pathlib import Path

from intone.analysis.fidelity import Fidelity, Meter
from intone.analysis.saturation import Saturation
from intone.pipeline import Outcome
from intone.runtime import Session


@dataclass(frozen=True)
class Summary:
    output: str
    float_bytes: int
    bytes: int
    calibration_samples: int
    fidelity: Fidelity  # of the integer program, on some of those
    fixed_shapes: dict[str, tuple[int, ...]]
    widened: list[str]


def summarize(outcome: Outcome, saved: Path) -> Summary:
    session, meter, saturation = Session(outcome.model), Meter(outcome.model), Saturation(outcome.model)
    for index, sample in enumerate(outcome.probes):
        meter.add({name: rows[index] for name, rows in outcome.expected.items()}, session.run(sample))
        saturation.add(sample)
    saturation.warn("Check the options inputs and calibrator.")
    size = saved.stat().st_size
    return Summary(
        str(saved), outcome.float_bytes, size, outcome.samples, meter.result(), outcome.fixed, outcome.widened
    )
