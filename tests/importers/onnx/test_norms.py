"""Normalisations, embeddings and products of two activations, against the float model."""

import numpy as np
import pytest

from support.transformers import dense, layer_norm, mean

WIDTH = 32


def rms_norm(net, x):
    return net.RMSNormalization(x, 1 + net.normal(WIDTH) / 8, epsilon=1e-6)


def rms_norm_by_division(net, x):
    return net.Mul(1 + net.normal(WIDTH) / 8, net.Div(x, net.Sqrt(net.Add(mean(net, net.Pow(x, 2.0)), 1e-6))))


def rms_norm_by_one_over(net, x):
    return net.Mul(x, net.Div(1.0, net.Sqrt(net.Add(mean(net, net.Mul(x, x)), 1e-6))))


def rms_norm_by_reciprocal(net, x):
    return net.Mul(x, net.Reciprocal(net.Sqrt(net.Add(mean(net, net.Pow(x, 2.0)), 1e-6))))


def lp_norm(net, x):
    return net.LpNormalization(x, axis=-1, p=2)


def l2_by_reduce(net, x):
    return net.Div(x, net.Expand(net.Clip(mean(net, x, "ReduceL2"), 1e-12), net.Shape(x)))


def l2_by_powers(net, x):
    length = net.Pow(mean(net, net.Pow(net.Abs(x), 2.0), "ReduceSum"), 0.5)
    return net.Div(x, net.Expand(net.Clip(length, 1e-12), net.Shape(x)))


def wide_layer_norm(net, x):
    return layer_norm(net, x, WIDTH)


@pytest.mark.parametrize(
    ("norm", "opset"),
    [
        (wide_layer_norm, 14),
        (wide_layer_norm, 17),
        (rms_norm, 23),
        (rms_norm_by_division, 14),
        (rms_norm_by_one_over, 14),
        (rms_norm_by_reciprocal, 20),
        (lp_norm, 17),
        (l2_by_reduce, 14),
        (l2_by_reduce, 20),
        (l2_by_powers, 14),
    ],
)
def test_quiet_and_loud_rows_are_normalised(net, norm, opset):
    net.opset = opset
    loudness = np.geomspace(0.1, 10, 5, dtype=np.float32)[:, None]
    y = norm(net, net.input(["batch", 5, WIDTH]))
    model = net.quantize(y, samples=[{"x": (own["x"] + 1) * loudness} for own in net.samples(8)])
    assert net.sqnr(model) > 45


def test_epsilon_counts_and_constant_rows_give_the_bias(net):
    y = net.LayerNormalization(net.input([1, 4, 8]), np.ones(8), np.arange(8.0) / 8, epsilon=2.0)
    model = net.quantize(y)
    assert net.sqnr(model) > 45
    assert net.sqnr(model, [{"x": np.full((1, 4, 8), level, np.float32)} for level in (0, 1)]) > 45


def test_layer_norm_over_two_axes(net):
    y = net.LayerNormalization(net.input(["batch", 3, 4, 8]), 1 + net.normal(4, 8) / 8, axis=2)
    assert net.sqnr(net.quantize(y)) > 45


def test_a_root_outside_a_normalisation_is_not_taken_for_one(net):
    x = net.input([1, 4, 8])
    other = net.Sqrt(net.Add(mean(net, net.Pow(net.Relu(x), 2.0)), 1e-6), name="root")
    y = net.Div(x, other)
    samples = [{"x": np.abs(own["x"]) * np.resize(np.float32([1, -1]), 8)} for own in net.samples()]
    assert net.sqnr(net.quantize(y, samples=samples)) > 60


def test_a_few_huge_residual_channels_leave_the_others_their_precision(net):
    gains = np.where(np.arange(WIDTH) % 11 == 0, 100.0, 1.0)
    ids = net.input(["batch", 6], "ids", np.int64)
    x = net.Gather(net.normal(40, WIDTH) * gains, ids)
    for _ in range(2):
        normed = net.LayerNormalization(x, 30 / gains, np.zeros(WIDTH))
        x = net.Add(
            x, net.MatMul(net.Relu(dense(net, normed, WIDTH, WIDTH)), net.weights(WIDTH, WIDTH) * gains)
        )
    y = net.Gather(net.LayerNormalization(x, np.ones(WIDTH)), np.flatnonzero(gains == 1), axis=2)
    model = net.quantize(y, samples=[{"ids": net.rng.integers(0, 40, (1, 6))} for _ in range(24)])
    assert net.sqnr(model) > 33  # one 8-bit scale for all channels would give under 10


def test_an_embedding_has_the_rows_that_no_sample_shows(net):
    table = net.normal(300, 16) * np.where(np.arange(300) < 10, 0.5, 2)[:, None]
    y = net.Gather(table, net.input(["batch", 10], "ids", np.int64))
    model = net.quantize(y, samples=[{"ids": net.rng.integers(0, 10, (1, 10))} for _ in range(8)])
    assert net.sqnr(model, [{"ids": np.arange(300).reshape(30, 10)}]) > 38


@pytest.mark.parametrize("op", ["MatMul", "Mul"])
def test_a_product_of_two_activations(net, op):
    x = net.input(["batch", 2, 8, 8])
    gate = dense(net, x, 8, 8)
    y = getattr(net, op)(net.Mul(gate, net.Sigmoid(gate)), dense(net, x, 8, 8))
    assert net.sqnr(net.quantize(y)) > 32
