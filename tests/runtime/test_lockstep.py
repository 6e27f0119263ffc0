"""The samples of a batch go through each kernel together, and keep the bits that they have alone."""

import numpy as np
import pytest

import intone
from intone import IntoneError, Session

from support.networks import Net
from support.transformers import WIDTH, batched, dense, encoder, padded, sentences


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its weights outgrow a core's cache, and its sentences differ in length."""
    net = Net(tmp_path_factory.mktemp("lockstep") / "model.onnx")
    wide = net.Relu(dense(net, encoder(net), WIDTH, 700))
    path = net.save(dense(net, net.Relu(dense(net, wide, 700, 1600)), 1600, 9))
    return intone.quantize(path, [padded(x, 10) for x in sentences([3, 10, 7, 5] * 4)], rounding="nearest")


def batch(count):
    return batched([padded(x, 10) for x in sentences(np.arange(count) * 7 % 10 + 1, seed=count)])


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("count", [2, 5, 17, 40])
def test_a_batch_has_the_bits_of_its_samples(model, count, threads):
    session, feed = Session(model, threads), batch(count)
    np.testing.assert_equal(session.run(feed), Session(model, backend="reference").run(feed))
    (call,) = session._on_reals._calls.values()
    assert (call.record.together > 1) == (count > threads)


def test_a_bundle_does_the_same(model, tmp_path):
    intone.compile(model, tmp_path / "m.bundle", [Session(model).target])
    np.testing.assert_equal(Session(tmp_path / "m.bundle", 2).run(batch(9)), Session(model, 1).run(batch(9)))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_bad_sample_among_them_is_named(model, threads):
    feed = batch(12)
    feed["ids"][7, 9] = 1000
    with pytest.raises(IntoneError, match='"ids"'):
        Session(model, threads).run(feed)
