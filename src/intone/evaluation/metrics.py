"""How closely a model's outputs follow the original's."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from intone.core.channels import Array
from intone.errors import IntoneError
from intone.evaluation.samples import Described, class_count, top_class
from intone.quantization.verification import Compared

_MOST_DECIBELS = 150.0  # stands for no error at all; float32 has no more


@dataclass(frozen=True)
class Fidelity:
    samples: int
    sqnr: dict[str, float]  # in dB, for each output
    agreement: float | None  # % of samples with the original's top class
    accuracy: float | None  # % of the labelled samples
    float_accuracy: float | None
    other_counts: dict[str, int]  # samples in which an output has another number of rows; its SQNR omits them
    read_as: str | None = None  # what the outputs were taken for: boxes, masks or a picture, and in what form
    metrics: dict[str, float] = field(default_factory=dict)  # mAP, mAP50 or mIoU in %, or PSNR in dB
    float_metrics: dict[str, float] = field(default_factory=dict)
    reference: str | None = None  # what ran the original, where that was not its own runtime


class Meter:
    def __init__(self, model: Described) -> None:
        self._first, self._classes = model.outputs[0].name, class_count(model)
        self._model = model
        self._ports = {port.name: port for port in model.outputs}
        self._power: dict[str, Array] = {}
        self._other_counts = Counter[str]()
        self._samples = self._agreed = self._labelled = self._right = self._float_right = 0

    def add(
        self, expected: Mapping[str, Array], actual: Mapping[str, Array], label: int | None = None
    ) -> None:
        self._samples += 1
        for name, array in expected.items():
            if array.size != actual[name].size:
                self._other_counts[name] += 1
                continue
            self._power[name] = self._power.get(name, 0) + powers(
                *map(self._ports[name].unmasked, (array, actual[name]))
            )
        if not self._classes or self._first not in expected:
            return
        wanted, got = top_class(self._model, expected), top_class(self._model, actual)
        self._agreed += wanted == got
        if label is not None:
            if not 0 <= label < self._classes:
                raise IntoneError(
                    f"the label {label} is no class of the model, which has 0 to {self._classes - 1}."
                )
            self._labelled += 1
            self._right += got == label
            self._float_right += wanted == label

    def result(self) -> Fidelity:
        def share(count: int, of: int) -> float | None:
            return 100 * count / of if of and self._classes else None

        return Fidelity(
            self._samples,
            {name: decibels(*power) for name, power in self._power.items()},
            share(self._agreed, self._samples),
            share(self._right, self._labelled),
            share(self._float_right, self._labelled),
            dict(self._other_counts),
        )


def fidelity_of(model: Described, compared: Iterable[Compared]) -> Fidelity:
    meter = Meter(model)
    for result in compared:
        meter.add(result.expected, result.actual, result.sample.label)
    return meter.result()


def powers(expected: Array, actual: Array) -> Array:
    """Of the signal and of the noise."""
    want = expected.astype(np.float64).ravel()
    return np.array([np.square(want).sum(), np.square(want - actual.ravel()).sum()])


def decibels(signal: float, noise: float) -> float:
    if not signal or not noise:
        return -_MOST_DECIBELS if noise else _MOST_DECIBELS
    return min(10 * math.log10(signal / noise), _MOST_DECIBELS)
