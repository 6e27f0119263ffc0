"""Samples far outside the calibrated range are refused, and ordinary tails run."""

import pickle

import numpy as np
import pytest

from intone import IntoneError, Model, Session
from intone.core.encoding import Encoding
from intone.evaluation.clipping import Saturation
from intone.ir import Program
from intone.model import Port
from intone.model.input_range import Clipping

from support.programs import variable

both_backends = pytest.mark.parametrize("backend", ["native", "reference"])


def identity(shape, low, high, codes=(0, 255), calibrated=(0, 255), columns=(), batch_axis=0):
    """A model that gives back its input, and whose `calibrated` codes stand for `low` to `high`."""
    scale = (np.asarray(high, float) - low) / (calibrated[1] - calibrated[0])
    encoding = Encoding(scale, calibrated[0] - low / scale)
    given = Port("x", "float32", shape, batch_axis, encoding, calibrated=calibrated)
    output = Port("x", "float32", shape, batch_axis, encoding)
    program = Program.computing({"x": variable("x", shape, *codes)}, [])
    return Model(program, (given,), (output,), columns=columns)


def verdict(session, x):
    try:
        session.run({"x": x})
    except IntoneError as error:
        return str(error)
    return None


@pytest.mark.parametrize("size", [1, 4, 30, 1000])
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("kind", "most"), [("normal", 0.001), ("laplace", 0.001), ("lognormal", 0.005)])
def test_ordinary_tails_run(size, by_column, kind, most):
    draw, refused = getattr(np.random.default_rng(size), kind), []
    for _ in range(10):
        seen = draw(size=(100, size))
        ends = (end(seen, 0 if by_column else None, keepdims=True) for end in (np.min, np.max))
        (port,) = identity((1, size), *ends).inputs
        refused.append(Clipping.of(port, draw(size=(1000, size))).gross)
    assert np.mean(refused) <= most


@pytest.mark.parametrize("size", [1, 2, 16, 1000])
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 1), (1e5, 1e5 + 99)])
def test_samples_that_were_prepared_wrongly_are_refused(size, low, high):
    rng, (port,) = np.random.default_rng(size), identity((1, size), low, high).inputs
    good, origin = rng.uniform(low, high, (200, size)), max(low, 0)
    good[:, 0] = high
    first = np.arange(size) == 0
    assert not Clipping.of(port, good).gross.any()
    for bad in (
        *(origin + factor * (good - origin) for factor in (3, 10, 20, 255)),
        *(good + ranges * (high - low) for ranges in (-5, 5)),
        *(np.where(first, good * factor, good) for factor in (100, np.inf, -np.inf)),
    ):
        assert Clipping.of(port, bad).gross.all()


def test_a_white_photo_just_over_the_range_runs():
    (port,) = identity((1, 3, 64, 64), 0, 0.9).inputs
    assert not Clipping.of(port, np.ones((1, 3, 64, 64))).gross.any()


@both_backends
def test_the_error_names_the_sample_the_column_and_both_ranges(backend):
    lows, highs = np.array([[20, 1.5, 1e5]]), np.array([[90, 2, 1e5 + 99]])
    model = identity((1, 3), lows, highs, columns=("age", "height", "pressure"))
    rows = np.tile(lows, (50, 1))
    rows[37, 1] = 180
    assert verdict(Session(model, backend=backend), rows).startswith(
        'input "x" of sample 37 has the value 180 in column 1 ("height"), '
        "but the model was made for values from 1.5 to 2. "
    )
    clipping = pickle.loads(pickle.dumps(Session(model, backend=backend, saturate=True)))
    assert clipping.run(rows)["x"][37, 1] == 2
    assert model.encode(rows)["x"][37, 1] == 255
    pixels = np.arange(256.0).reshape(1, 4, 8, 8)
    assert verdict(Session(identity(pixels.shape, 0, 1), backend=backend), pixels).startswith(
        'input "x" has values from 0 to 255, but the model was made for values from 0 to 1. '
    )


@pytest.mark.parametrize(
    ("shape", "batch_axis"), [((1, 3), 0), ((5, 2, 3), 1), ((40, 3), None), ((1, 30_000, 3), 0)]
)
@pytest.mark.parametrize("codes", [(0, 255), (-2000, 2000)])
def test_both_backends_give_one_verdict(shape, batch_axis, codes):
    rng, along = np.random.default_rng(0), (*[1] * (len(shape) - 1), 3)
    low, high = np.reshape([-1, 0, 5000], along), np.reshape([1, 0.01, 5002], along)
    model = identity(shape, low, high, codes, batch_axis=batch_axis)
    native, reference, verdicts = Session(model, threads=3), Session(model, backend="reference"), []
    for _ in range(60):
        samples = [rng.uniform(-1, 1, shape) for _ in range(1 if batch_axis is None else 7)]
        spoiled = samples[rng.integers(len(samples))].ravel()
        spoiled[: int(spoiled.size ** rng.random())] *= 2 ** rng.uniform(0, 4)
        x = np.float32((low + high + np.concatenate(samples, batch_axis or 0) * (high - low)) / 2)
        verdicts.append(verdict(reference, x))
        assert verdict(native, x) == verdicts[-1]
    assert 10 < verdicts.count(None) < 50


@both_backends
@pytest.mark.parametrize("dtype", ["int16", "int64"])
def test_integers_are_judged_too(backend, dtype):
    port = Port("x", dtype, (1, 8), 0, Encoding(1.0), calibrated=(-100, 100))
    program = Program.computing({"x": variable("x", (1, 8), -32768, 32767)}, [])
    session = Session(Model(program, (port,), (Port("x", dtype, (1, 8), 0, Encoding(1.0)),)), backend=backend)
    x = np.arange(-120, 120, 30, dtype)[None]
    assert verdict(session, x) is None
    assert "from -12000 to 9000, but the model was made for values from -100 to 100" in verdict(
        session, x * 100
    )
    np.testing.assert_array_equal(session.run_integer({"x": x * 100})["x"], x * 100)


def test_samples_within_the_range_get_no_closer_look(monkeypatch):
    monkeypatch.setattr("intone.runtime.runner.check_ranges", lambda *_: pytest.fail("it is slow"))
    x = np.random.default_rng(0).normal(size=(200, 640)).astype(np.float32)
    assert (x > 3.5).any()
    Session(identity((1, 640), -3, 3)).run(x)


@pytest.mark.parametrize(
    ("high", "peak", "is_whole", "count", "warns"),
    [
        (255, 1, False, 1, True),
        (1, 1 / 255, False, 9, True),
        (255, 3, True, 1, False),  # a dark photo
        (1, 0.001, False, 1, False),  # a quiet frame
        (255, 0, True, 9, False),  # a state that starts at zero
        (255, 40, False, 9, False),
    ],
)
def test_a_range_that_is_hardly_used_gets_a_warning(caplog, high, peak, is_whole, count, warns):
    saturation = Saturation(identity((1, 64), 0, high))
    for x in np.random.default_rng(0).uniform(0, peak, (count, 1, 64)):
        saturation.add({"x": np.rint(x) if is_whole else x})
    saturation.warn()
    assert ("uses almost none of its range" in caplog.text) == warns
