"""Running a model on files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from intone.cli.raw import Hasher, read_raw
from intone.core.channels import Array
from intone.errors import IntoneError, naming
from intone.evaluation.clipping import Saturation
from intone.evaluation.samples import class_count, labels_of, read_samples, top_class
from intone.model import Batch, Interface
from intone.model.input_range import encoded
from intone.runtime import Session

if TYPE_CHECKING:  # it imports ONNX
    from intone.evaluation.float_tail import Tail

_TOP = 5


@dataclass(frozen=True)
class Result:
    sample: str
    outputs: dict[str, Array]
    top: list[tuple[int, str, float]]  # of a classifier: each class's number, name and score
    lengths: dict[str, int] = field(repr=False)


@dataclass(frozen=True)
class Run:
    """One sample's codes."""

    sample: str
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    reals: Mapping[str, Array]  # the inputs as the original takes them; none for raw files

    def decoded(self, model: Interface, tail: "Tail | None" = None) -> Result:
        outputs, end = model.decode(self.outputs), tail or model
        with naming(self.sample):
            outputs, count = tail.run(self.reals, outputs) if tail else outputs, class_count(end)
        names = model.classes if len(model.classes) == count else [""] * (count or 0)
        scores = outputs[end.outputs[0].name].ravel().astype(np.float64)
        best = np.argsort(-scores, kind="stable")[:_TOP].tolist() if count else []
        if labels := labels_of(end):
            first, best = end.outputs[0].name, []
            if tuple(map(str, labels)) != names:
                outputs[first] = np.full(outputs[first].shape, names[top_class(end, outputs)])
        ports = [port.as_codes() for port in model.inputs]
        lengths = Batch.of(ports, [self.inputs[port.name].shape for port in ports]).lengths
        top = [(index, names[index], float(scores[index])) for index in best]
        return Result(self.sample, outputs, top, dict(lengths))


def run_files(session: Session, paths: Sequence[Path], raw: bool, saturate: bool) -> Iterator[Run]:
    raws = ((name, codes, dict[str, Array]()) for name, codes in read_raw(session.model, paths))
    for name, codes, reals in raws if raw else _encoded(session.model, paths, saturate):
        with naming(name):
            run = Run(name, codes, session.run_integer(codes), reals)
        yield run


def _encoded(
    model: Interface, paths: Sequence[Path], saturate: bool
) -> Iterator[tuple[str, dict[str, Array], dict[str, Array]]]:
    saturation = Saturation(model)
    for path in paths:
        empty = True
        for sample in read_samples(model, path):
            with naming(sample.name):
                codes, empty = encoded(model, sample.arrays, saturate), False
            saturation.add(sample.arrays)
            yield sample.name, codes, sample.arrays
        if empty:
            raise IntoneError(f"{path} holds no samples.")
    saturation.warn()


def hashed(runs: Iterable[Run], hasher: Hasher) -> Iterator[Run]:
    for run in runs:
        hasher.add(run.inputs, run.outputs)
        yield run
