"""A changed file with a repaired checksum is refused, or runs clean under the sanitizers with the right bits.

For a longer run, with its counts: INTONE_FUZZ_SEEDS=0:5000 pytest -s tests/model/test_fuzzing.py
"""

import collections
import contextlib
import copy
import functools
import os
from pathlib import Path

import numpy as np
import pytest

import intone
from intone import IntoneError
from intone.analysis.inspection import inspect_model
from intone.analysis.random_inputs import random_inputs
from intone.codegen import emit
from intone.ir import Program, format_program
from intone.model import container, file
from intone.runtime import runnable_targets

from support.mutations import Mutator
from support.programs import as_model
from support.random_programs import low_bit_program, random_program
from support.sanitizers import run_sanitized

KEPT = sorted(Path(__file__).with_name("kept").glob("*.intone"))
SEEDS = range(*map(int, os.environ.get("INTONE_FUZZ_SEEDS", "0:24").split(":")))
MOST_OPERATIONS = 3e7  # a second or so under the sanitizers
MOST_BYTES = 3e7


@functools.cache
def original(number, folder):
    if number < 4 * len(KEPT):
        return container.unseal(KEPT[number % len(KEPT)])
    as_model((random_program if number % 8 else low_bit_program)(number)).save(folder / "original")
    return container.unseal(folder / "original")


@contextlib.contextmanager
def memory_cap(spare=1 << 30):
    status = Path("/proc/self/statm")
    if not status.exists():
        yield
        return
    import resource

    before, used = resource.getrlimit(resource.RLIMIT_DATA), int(status.read_text().split()[5])
    resource.setrlimit(resource.RLIMIT_DATA, (used * resource.getpagesize() + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def write_mutant(rng, path):
    """Whether its ports were changed."""
    document, tensors = original(int(rng.integers(120)), path.parent)
    mutator = Mutator(rng, document := copy.deepcopy(document), tensors := dict(tensors))
    if rng.random() < 0.15:
        mutator.change_the_rest()
        path.write_bytes(container.seal(document, tensors))
        return True
    position = mutator.change_a_value()
    ends_early = rng.random() < 0.75
    if ends_early:  # so that later values and the ports do not hide what the change itself allows
        end = max(position + int(rng.integers(3)), len(document["inputs"]))
        values = document["values"][: end + 1]
        document |= {"values": values, "results": [len(values) - 1], "outputs": document["outputs"][:1]}
    path.write_bytes(container.seal(document, tensors))
    if ends_early:
        with contextlib.suppress(IntoneError), memory_cap():
            program = file.read(path).program
            outputs = {"changed": program.values[position], "last": program.values[-1]}
            keeps_dead = rng.random() < 0.2
            first = program.values if keeps_dead else program.inputs.values()
            as_model(Program.computing(outputs, first)).save(path)
    return False


def outcome(seed, folder):
    rng, path = np.random.default_rng(seed), folder / "mutant.intone"
    has_new_ports = write_mutant(rng, path)
    target = (targets := runnable_targets())[rng.integers(len(targets))]
    try:
        with memory_cap():
            model = intone.load(path)
    except IntoneError as error:
        assert "checksum" not in str(error) and str(path) in str(error)
        return "refused by the loader"
    try:
        with memory_cap():
            emit(model.program, target), format_program(model.program), inspect_model(model, None)
    except IntoneError:
        return "refused by the code generator"
    if model.cost().operations > MOST_OPERATIONS or sum(x.nbytes for x in model.program.values) > MOST_BYTES:
        return "generated, but too large to run"
    run_sanitized(model.program, target, folder)
    if has_new_ports:
        with np.errstate(all="ignore"):
            inputs = random_inputs(model)
            np.testing.assert_equal(*(answer(model, backend, inputs) for backend in ("native", "reference")))
    return "ran clean"


def answer(model, backend, inputs):
    try:
        return intone.Session(model, 1, backend).run(inputs)
    except IntoneError as error:
        return str(error)


@pytest.mark.linux
@pytest.mark.usefixtures("emulated_targets")
def test_a_changed_file_is_refused_or_runs_clean(tmp_path):
    counts, failures = collections.Counter(), {}
    for seed in SEEDS:
        try:
            counts[outcome(seed, tmp_path)] += 1
        except Exception as error:
            failures[seed] = error
            print(f"seed {seed}: {error!r:.600}", flush=True)
    print(dict(counts))
    for seed, error in failures.items():
        raise AssertionError(f"seed {seed}, one of {len(failures)} that fail") from error
    assert min(counts["refused by the loader"], counts["ran clean"]) >= len(SEEDS) // 6
