"""Checking that every target this machine can run gives the reference's bits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from intone.analysis.random_inputs import random_codes
from intone.core.progress import track
from intone.model import Model
from intone.runtime import Generator, Session, runnable_targets

_INPUTS = 4
_THREADS = (1, 3)
_SHORT = (1, 7)
_TOKENS = 25


@dataclass(frozen=True)
class Verification:
    values: int  # whose ranges were proven
    inputs: int
    targets: dict[str, bool]  # whether each gave the same bits


def verify(model: Model) -> Verification:
    """The proof has been repeated already: a model cannot be loaded without it."""
    count, agrees = _on_tokens(model) if model.language else _on_samples(model)
    names = [target.name for target in runnable_targets()]
    targets = {
        name: all(agrees(name, threads) for threads in _THREADS) for name in track(names, "Running targets")
    }
    return Verification(len(model.program.values), count, targets)


def _on_tokens(model: Model) -> tuple[int, Callable[[str, int], bool]]:
    """Kernels take other paths for one token than for many."""
    reference = Generator(model, backend="reference")
    ids = np.random.default_rng(0).integers(reference.vocabulary, size=min(_TOKENS, reference.context))
    expected = reference.feed_integer(ids.tolist())

    def agrees(target: str, threads: int) -> bool:
        generator = Generator(model, threads, target=target)
        return np.array_equal(
            np.vstack([generator.feed_integer(x.tolist()) for x in np.split(ids, [1, 3, 23, 24])]), expected
        )

    return len(ids), agrees


def _on_samples(model: Model) -> tuple[int, Callable[[str, int], bool]]:
    reference, inputs = Session(model, backend="reference"), list(random_codes(model, _INPUTS))
    inputs += [next(random_codes(model, 1, lengths)) for lengths in _shorter(model.program.symbols)]
    expected = [reference.run_integer(codes) for codes in track(inputs, "Interpreting")]

    def agrees(target: str, threads: int) -> bool:
        results = map(Session(model, threads, target=target).run_integer, inputs)
        return all(
            np.array_equal(got[name], want[name])
            for got, want in zip(results, expected, strict=True)
            for name in want
        )

    return len(inputs), agrees


def _shorter(bounds: Mapping[str, int]) -> list[dict[str, int]]:
    """Lengths that leave the kernels other remainders than the bounds do, for one dimension at a time."""
    return [
        {**bounds, symbol: length}
        for symbol, bound in bounds.items()
        for length in sorted({*_SHORT, bound // 2 + 1, bound - 1})
        if 0 < length < bound
    ]
