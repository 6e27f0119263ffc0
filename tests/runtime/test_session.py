import gc
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import intone
from intone import IntoneError, Model, Session
from intone.core.dims import symbol
from intone.core.encoding import Encoding
from intone.ir import Program, Value, ops
from intone.model import Port

from support.networks import Net
from support.programs import model_of, variable

both_backends = pytest.mark.parametrize("backend", ["native", "reference"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Large enough for its kernels to be shared among threads."""
    net = Net(tmp_path_factory.mktemp("session") / "model.onnx")
    hidden = net.Relu(net.conv(net.input([1, 3, 40, 40]), 3, 32))
    return net.quantize(
        net.conv(hidden, 32, 16, strides=[2, 2]), net.GlobalMaxPool(hidden), samples=net.samples(4)
    )


def images(count, seed=0):
    return {"x": np.random.default_rng(seed).normal(size=(count, 3, 40, 40)).astype(np.float32) * 2}


@both_backends
@pytest.mark.parametrize("count", [0, 1, 5])
def test_run_is_encode_run_integer_decode_at_any_batch_size(model, backend, count):
    session, feed = Session(model, backend=backend), images(count)
    outputs = session.run(feed)
    assert [y.shape for y in outputs.values()] == [(count, 16, 20, 20), (count, 32, 1, 1)]
    np.testing.assert_equal(model.decode(session.run_integer(model.encode(feed))), outputs)
    for index in range(count):
        alone = session.run({"x": feed["x"][index : index + 1]})
        np.testing.assert_equal(alone, {name: y[index : index + 1] for name, y in outputs.items()})


@pytest.mark.parametrize("shape", [(1, 3, 700), (1, 700, 3), (1, 5, 3, 7)])
@pytest.mark.parametrize("codes", [(0, 255), (-127, 127), (-32768, 32767)])
@pytest.mark.parametrize("target", [None, "portable"])
def test_c_and_numpy_convert_alike(shape, codes, target):
    axis = [3 if size == 3 else 1 for size in shape]
    encoding = Encoding(np.reshape([0.5, 0.017, 3.0], axis), np.reshape([101, 123.675, -0.5], axis))
    x, port = variable("x", shape, *codes), Port("x", "float32", shape, 0, encoding)
    session = Session(Model(Program.computing({"x": x}, []), (port,), (port,)), target=target)
    reals = np.random.default_rng(0).integers(-2000, 2000, (4, *shape[1:])).astype(np.float32) / 4
    reals.flat[:4] = np.inf, -np.inf, 3e38, -0.0
    np.testing.assert_equal(session.run(reals), session.model.decode(session.model.encode(reals)))


def test_results_are_the_callers_own(model):
    session = Session(model)
    first = session.run(images(1))
    kept = {name: y.copy() for name, y in first.items()}
    session.run(images(1, seed=1))
    np.testing.assert_equal(first, kept)


def test_any_array_of_numbers_will_do(model):
    session, x = Session(model), images(2)["x"]
    frozen = x.copy()
    frozen.flags.writeable = False
    for given in (x.astype(np.float64), np.asfortranarray(x), x.tolist(), x.astype(">f4"), frozen):
        np.testing.assert_equal(session.run({"x": given}), session.run(x))


def test_several_threads_may_call_at_once(model):
    session, feeds = Session(model, threads=3), [images(2, seed) for seed in range(8)]
    expected = [Session(model, threads=1).run(feed) for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_equal(list(pool.map(session.run, feeds * 25)), expected * 25)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.linux
def test_it_works_after_a_fork_in_the_middle_of_a_call(model):
    session, feed, stop = Session(model, threads=2), images(4), threading.Event()
    expected = session.run(feed)

    def keep_busy():
        while not stop.is_set():
            session.run(feed)

    def child():
        np.testing.assert_equal(session.run(feed), expected)
        assert any(thread.name == "intone" for thread in threading.enumerate())

    (busy := threading.Thread(target=keep_busy)).start()
    try:
        for _ in range(4):
            (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
            process.join(60)
            assert process.exitcode == 0
    finally:
        stop.set()
        busy.join()


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_take_samples_of_their_own_and_share_the_rest(model, threads):
    alone, session = Session(model, 1), Session(model, threads)
    for count in (2, 7, 40, 3, 1):
        np.testing.assert_equal(session.run(images(count)), alone.run(images(count)))
    spoiled = images(40)
    spoiled["x"][29, 1, 2, 3] = np.nan
    with pytest.raises(IntoneError, match="NaN"):
        session.run(spoiled)


@pytest.mark.parametrize("shape", [(1, 3, 50_001), (1, 50_001, 3)])
def test_threads_share_a_long_conversion(shape):
    encoding = Encoding(np.reshape([0.5, 0.017, 3.0], [3 if size == 3 else 1 for size in shape]))
    x, port = variable("x", shape, -127, 127), Port("x", "float32", shape, 0, encoding)
    model = Model(Program.computing({"x": x}, []), (port,), (port,))
    reals = np.random.default_rng(0).normal(size=shape).astype(np.float32) * 9
    np.testing.assert_equal(Session(model, 4).run(reals), model.decode(model.encode(reals)))


def test_workers_end_with_their_session(model):
    before, session = set(threading.enumerate()), Session(model, threads=3)
    session.run(images(1))
    workers = set(threading.enumerate()) - before
    assert len(workers) == 2
    del session
    gc.collect()
    for worker in workers:
        worker.join(30)
        assert not worker.is_alive()


@both_backends
@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, 'input "x" is missing'),
        ({"y": 0}, 'no input "y"'),
        (images(1) | {"y": 0}, 'no input "y"'),
        ({"x": np.zeros((3, 40, 40))}, r"\[3, 40, 40\], but the model takes \[batch, 3, 40, 40\]"),
        ({"x": np.zeros((1, 3, 40, 41), np.float32)}, "the model takes"),
        ({"x": np.full((1, 3, 40, 40), np.nan, np.float32)}, 'input "x" holds NaN'),
        ({"x": np.zeros((1, 3, 40, 40), complex)}, "must hold numbers"),
        ({"x": [[1], [2, 3]]}, "not an array"),
    ],
)
def test_bad_inputs_are_named(model, backend, feed, message):
    with pytest.raises(IntoneError, match=message):
        Session(model, backend=backend).run(feed)


@both_backends
def test_codes_and_lengths_outside_the_proof_are_refused(backend):
    session = Session(
        model_of(Value(ops.Lookup(np.arange(10)), variable("x", [symbol("n", 3)], 0, 9))), backend=backend
    )
    assert session.run_integer({"x": np.array([9, 1], np.uint8)})["y0"].tolist() == [9, 1]
    for codes, message in (
        (np.array([10], np.uint8), r"outside \[0, 9\]"),
        (np.array([256]), r"outside \[0, 9\]"),
        (np.array([1.0]), "must hold integers"),
        (np.zeros(4, np.uint8), 'length 4 along "n", but the model takes 1 to 3'),
        (np.zeros(0, np.uint8), 'length 0 along "n", but the model takes 1 to 3'),
    ):
        with pytest.raises(IntoneError, match=message):
            session.run_integer({"x": codes})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads"),
        ({"backend": "gpu"}, "'native' or 'reference'"),
        ({"target": "z80"}, "portable"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(IntoneError, match=message):
        intone.Session(model, **options)


def test_the_environment_can_force_a_target(model, monkeypatch):
    monkeypatch.setenv("INTONE_TARGET", "portable")
    assert Session(model).target == "portable"


def test_a_session_can_be_sent_to_another_process(model):
    session = Session(model, threads=np.int64(2))
    np.testing.assert_equal(pickle.loads(pickle.dumps(session)).run(images(1)), session.run(images(1)))


@pytest.mark.parametrize("path", [None, "a\0", "a" * 300])
def test_what_is_no_path(model, path):
    for use in (model.save, intone.load, intone.quantize):
        with pytest.raises(IntoneError):
            use(path)
