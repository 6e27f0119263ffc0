"""The whole job on a small bundled model. digits/README.md says where it and its data come from."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from intone.analysis.digits import digits
from intone.analysis.verification import Verification, verify
from intone.benchmark.timing import Benchmark, benchmark
from intone.evaluation.compare import evaluate
from intone.evaluation.metrics import Fidelity
from intone.model import load
from intone.quantization.pipeline import quantize_file


@dataclass(frozen=True)
class Demo:
    calibration_samples: int
    float_bytes: int
    bytes: int
    fidelity: Fidelity
    benchmark: Benchmark
    verification: Verification


def run_demo() -> Demo:
    original, calibration, test, labels = digits()
    labelled = {"image": test, "labels": labels}
    outcome = quantize_file(original, calibration, {})
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "digits.intone")
        outcome.model.save(saved)
        model, size = load(saved), saved.stat().st_size
    fidelity, speed = evaluate(model, original, labelled, threads=1), benchmark(model, original, threads=1)
    return Demo(outcome.samples, outcome.float_bytes, size, fidelity, speed, verify(model))
