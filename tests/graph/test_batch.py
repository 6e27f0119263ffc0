"""Samples that take turns along an axis, as in PyTorch's MultiheadAttention."""

import numpy as np
import pytest

import intone


def merged(net, batch):
    """[tokens * batch, 4]."""
    return net.Reshape(net.Transpose(net.input([batch, 6, 4]), perm=[1, 0, 2]), [-1, 4])


@pytest.mark.parametrize("batch", ["n", 1, 3])
def test_they_are_a_batch_once_they_are_apart_again(net, batch):
    rows = net.Gemm(merged(net, batch), net.normal(5, 4), net.normal(5), transB=1)
    model = net.quantize(y := net.Transpose(net.Reshape(rows, [6, -1, 5]), perm=[1, 0, 2]))
    assert [port.batch_axis for port in model.inputs + model.outputs] == [0, 0]
    feeds = net.calibration[:4]
    got = intone.Session(model, backend="reference").run(np.concatenate([feed["x"] for feed in feeds]))[y]
    np.testing.assert_allclose(got, np.concatenate([net.run(feed)[y] for feed in feeds]), atol=0.15)


@pytest.mark.parametrize(
    "end",
    [
        lambda n, x: x,
        lambda n, x: n.Reshape(x, [3, 6, 4]),
        lambda n, x: n.Reshape(n.Softmax(x, axis=0), [6, 3, 4]),
        lambda n, x: n.Reshape(n.Add(x, n.normal(18, 1)), [6, 3, 4]),
        lambda n, x: n.Reshape(n.Add(x, n.Reshape("x", [18, 4])), [6, 3, 4]),
    ],
)
def test_they_are_no_batch_if_they_mix_or_stay_merged(net, end):
    model = net.quantize(end(net, merged(net, 3)))
    assert model.inputs[0].batch_axis is None
    assert net.sqnr(model) > 33
