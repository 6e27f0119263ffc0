"""Timing a model, beside its peers and kernel by kernel."""

import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone.analysis.random_inputs import random_inputs
from intone.codegen import skipping
from intone.core.channels import Array
from intone.core.dims import format_shape, resolve
from intone.core.progress import track
from intone.errors import IntoneError
from intone.evaluation.clipping import Saturation
from intone.evaluation.samples import read_samples
from intone.ir import ops
from intone.model import Model
from intone.runtime import Session
from intone.runtime.backends import thread_count
from intone.runtime.building import profile
from intone.runtime.processor import pick_target

_ROUNDS = 5
_ROUND_SECONDS = 0.3
_PAUSE_SECONDS = 0.15  # lets the previous engine's spinning threads go to sleep
_MOST_SAMPLES = 32


@dataclass(frozen=True)
class KernelTime:
    node: str
    kernel: str
    shape: str
    milliseconds: float
    gmacs: float | None  # 10^9 multiply-accumulates a second, for products


@dataclass(frozen=True)
class Benchmark:
    target: str | None
    threads: int
    milliseconds: dict[str, float]  # for one call from Python with one sample, by engine
    kernels: list[KernelTime]
    lengths: dict[str, int]  # of each open dimension in that sample


def benchmark(
    model: Model,
    against: Path | None = None,
    source: Any = None,
    threads: int | None = None,
    kernels: bool = False,
) -> Benchmark:
    model.refuse_language("bench")
    threads = thread_count(threads)
    samples, lengths = (
        ([random_inputs(model)], model.program.lengths_near(model.program.typical))
        if source is None
        else _typical(model, source)
    )
    best = beside_peers(model, against, samples, source is not None, threads)
    repeats = max(5, min(int(1000 / best["intone"]), 1000))
    times = _kernel_times(model, samples[0], lengths, threads, repeats) if kernels else []
    return Benchmark(pick_target(None).name, threads, best, times, lengths)


def beside_peers(
    model: Model, against: Path | None, samples: Sequence[Mapping[str, Array]], calibrate: bool, threads: int
) -> dict[str, float]:
    """Milliseconds for a call, by engine. The samples also calibrate the peers, if they may."""
    run = Session(model, threads, saturate=True).run
    engines: dict[str, tuple[Any, Sequence[Mapping[str, Array]], int]] = {"intone": (run, samples, 1)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # a peer may hold its files
        if against:
            from intone.benchmark.baselines import peer_engines
            from intone.quantization.original import source_of
            from intone.quantization.reference import Original

            original = Original(model, source_of(model, against), threads=1)
            feeds = list(map(original.feed, samples))
            attends = any(x.op.is_product and ops.data_of(x.inputs[1]) is None for x in model.program.values)
            peers = peer_engines(original.source, feeds, calibrate, attends, threads, Path(scratch))
            engines |= {name: (engine, feeds, original.batch) for name, engine in peers.items()}
        # Engines take turns, so that a busy moment hurts all alike, and each keeps its best round.
        best = dict.fromkeys(engines, float("inf"))
        for _, name in track(list(itertools.product(range(_ROUNDS), engines)), "Timing"):
            engine, inputs, batch = engines[name]
            best[name] = min(best[name], _median_milliseconds(engine, inputs) / batch)
    return best


def _typical(model: Model, source: Any) -> tuple[list[dict[str, Array]], dict[str, int]]:
    """The samples of the median length, so that every engine does the same work in every call."""
    samples = list(itertools.islice(read_samples(model, source), _MOST_SAMPLES))
    if not samples:
        raise IntoneError(f"{source} holds no samples.")
    saturation = Saturation(model)
    for sample in samples:
        saturation.add(sample.arrays)
    saturation.warn()
    lengths = sorted((sample.lengths for sample in samples), key=lambda lengths: math.prod(lengths.values()))
    median = dict(lengths[len(lengths) // 2])
    return [sample.arrays for sample in samples if sample.lengths == median], median


def _median_milliseconds(engine: Any, feeds: Sequence[Mapping[str, Array]]) -> float:
    time.sleep(_PAUSE_SECONDS)
    times: list[float] = []
    stop = time.perf_counter() + _ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < stop:
        feed, start = feeds[len(times) % len(feeds)], time.perf_counter()
        engine(feed)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def _kernel_times(
    model: Model, sample: Mapping[str, Array], lengths: Mapping[str, int], threads: int, repeats: int
) -> list[KernelTime]:
    times = []
    if mask := skipping.trimmed(model.program)[1]:
        lengths = {
            **lengths,
            skipping.TOKENS: mask.tokens(model.encode(sample)[model.inputs[mask.index].name]),
        }
    for step, seconds in profile(model, sample, threads, repeats):
        first = step.values[0]
        speed = first.cost_at(lengths) / seconds / 1e9 if first.op.is_product and seconds else None
        shape = format_shape(resolve(first.shape, lengths))
        times.append(KernelTime(step.node, step.kind, shape, 1000 * seconds, speed))
    return times
