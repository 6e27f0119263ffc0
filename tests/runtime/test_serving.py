"""What a server asks of a Session: many threads, forked workers, and stopping a long run."""

import multiprocessing
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import intone
from intone import Model, Session
from intone.analysis.random_inputs import random_codes
from intone.core.dims import symbol
from intone.core.encoding import Encoding
from intone.ir import Program, Value, ops
from intone.ir.program import in_order
from intone.model import Port
from intone.runtime import building, runnable_targets

from support.machines import run
from support.models import small_model
from support.programs import as_model, model_of, requantize, variable, window
from support.random_programs import random_program
from support.targets import check, convolutions

BEST = runnable_targets()[-1].name


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A Session, and inputs of several lengths with their outputs."""
    model, path = small_model("transformer"), tmp_path_factory.mktemp("serving") / "model.bundle"
    intone.compile(model, path, [BEST])
    reference = Session(model, backend="reference")
    return Session(path, 2), [(codes, reference.run_integer(codes)) for codes in random_codes(model, 6)]


def answers_rightly(session, cases, rounds):
    return all(
        np.array_equal(y, expected[name])
        for codes, expected in cases * rounds
        for name, y in session.run_integer(codes).items()
    )


def test_eight_threads_share_a_session_and_memory_stays(served):
    with ThreadPoolExecutor(8) as pool:
        tracemalloc.start()
        try:
            held = []
            for _ in range(2):
                assert all(pool.map(lambda _: answers_rightly(*served, 40), range(8)))
                held.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    assert held[1] - held[0] < 16 * 8 * 40 * 6  # under 16 bytes for each call
    assert max(map(len, served[0]._on_codes._native.workspaces.values())) <= 8


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_use_their_parents_session(served):
    def work():
        assert answers_rightly(*served, 20)

    work()
    workers = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for _ in range(3)]
    for worker in workers:
        worker.start()
    work()
    for worker in workers:
        worker.join(60)
        assert worker.exitcode == 0


def weights(*shape):
    return ops.constant(np.random.default_rng(0).integers(-60, 60, shape))


def churned(x, rows):
    """From [1, 16] to [1, 16], in 32,768 operations for each row."""
    x = Value(ops.Broadcast((rows, 16)), x)
    for layer in (weights(16, 1024), weights(1024, 16)):
        x = Value(requantize(shift=8, y_min=0, y_max=255), Value(ops.MatMul(), x, layer))
    return Value(ops.Reduce("max", (0,)), x)


def batched(rows):
    program = Program.computing({"y": churned(variable("x", [1, 16]), rows)}, [])
    return Model(program, *((Port(name, "uint8", (1, 16), 0, Encoding(1.0)),) for name in "xy"))


def one_kernel():
    conv = ops.Conv(window([1 << 15]), np.array([0]))
    x = variable("x", [1, symbol("n", 1 << 22, 1 << 15), 8])
    return model_of(Value(requantize(shift=20, y_min=0, y_max=255), Value(conv, x, weights(16, 1 << 15, 8))))


def recurrence():
    step, state = variable("step", [1, 16]), variable("state", [1, 16])
    body = in_order([step, state, churned(Value(ops.Max(), step, state), 1024)])
    x, first = variable("x", [symbol("n", 1 << 21), 16]), ops.constant(np.ones((1, 16), int))
    return model_of(Value(ops.Scan(body, (len(body) - 1,), False), x, first))


# Each with a shape that takes a good part of an hour or more, and one that is soon done.
ENDLESS = {
    "batch": (lambda: batched(1024), (1 << 21, 16), (3, 16)),
    "kernel": (one_kernel, (1, 1 << 22, 8), (1, 3 + (1 << 15), 8)),
    "recurrence": (recurrence, (1 << 21, 16), (3, 16)),
}
CTRL_C = """
import signal, sys, threading, numpy as np, intone
signal.signal(signal.SIGINT, signal.default_int_handler)
long, short = (np.ones(eval(shape), np.uint8) for shape in sys.argv[2:])
for threads in (1, 2):
    session = intone.Session(sys.argv[1], threads)
    expected = session.run_integer(short)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    try:
        session.run_integer(long)
    except KeyboardInterrupt:
        print("stopped")
    np.testing.assert_equal(session.run_integer(short), expected)
"""


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_stops_a_long_run_and_the_session_goes_on(kind, tmp_path):
    model, long, short = ENDLESS[kind]
    intone.compile(model(), tmp_path / "m.bundle", ["portable"])
    assert (
        run(sys.executable, "-c", CTRL_C, tmp_path / "m.bundle", long, short, timeout=60) == "stopped\n" * 2
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
def test_any_handler_runs_during_a_call_and_its_error_comes_out():
    session, calls = Session(batched(1024), 2, target="portable"), []
    short = np.ones((2, 16), np.uint8)
    expected = session.run_integer(short)

    def handle(*_):
        calls.append(session.run_integer(short))
        if len(calls) == 3:
            raise TimeoutError
        threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1]).start()

    before = signal.signal(signal.SIGUSR1, handle)
    try:
        with pytest.raises(TimeoutError):
            handle()
            session.run_integer(np.ones((1 << 14, 16), np.uint8))
    finally:
        signal.signal(signal.SIGUSR1, before)
    np.testing.assert_equal(calls, [expected] * 3)


@pytest.mark.parametrize("threads", [1, 3])
def test_kernels_give_the_same_bits_in_slices(threads, monkeypatch):
    monkeypatch.setattr(building, "_SLICE", 1)
    models = [small_model("recurrent"), *map(convolutions, ("winograd", "line_buffer", "depthwise"))]
    for model in (*models, *(as_model(random_program(seed)) for seed in range(3))):
        check(model, BEST, threads)
    assert any(x.is_in_order for x in building.build(models[0], BEST).code.long_kernels)
