"""Numbers that 8 bits cannot hold as they come. Each model is judged on samples that it has not seen."""

import numpy as np
import pytest
from onnx import TensorProto

import intone

from support.networks import assert_same_bits

FLOAT, INT = TensorProto.FLOAT, TensorProto.INT64
SEEN, COUNT = 100, 160


def unseen_sqnr(net, y, x, **options):
    """Against the output's spread, so that a large mean hides nothing."""
    samples = [{"x": row[None].astype("f4")} for row in x]
    model = net.quantize(y, samples=samples[:SEEN], **options)
    session = intone.Session(model, backend="reference")
    got = np.array([session.run(feed)[y] for feed in samples[SEEN:]], float)
    wanted = np.array([net.run(feed)[y] for feed in samples[SEEN:]], float)
    assert_same_bits(model, samples[-1])
    return 10 * np.log10(wanted.var() / (np.square(got - wanted).mean() + 1e-30))


def head(net, x, width):
    return net.MatMul(
        net.Relu(net.Gemm(x, net.weights(12, width), net.normal(12), transB=1)), net.normal(12, 3)
    )


@pytest.mark.parametrize("offset", [40, 2e3, -3e5, 4e6])
@pytest.mark.parametrize("is_absorbed", [False, True])
def test_columns_far_from_zero(net, offset, is_absorbed):
    x, means = net.input([1, 6]), np.float32(offset * np.array([1, 0, 0.5, 1, -1, 0.01]))
    weights = np.float32(net.normal(6, 6) / 3)
    if is_absorbed:  # float32 itself has little left of the last
        means, y = means / 8, net.Gemm(x, weights, -means.astype(float) / 8 @ weights)
    else:
        y = net.MatMul(net.Div(net.Sub(x, means), 0.9), weights)
    assert unseen_sqnr(net, head(net, y, 6), means + net.normal(COUNT, 6)) > 22


@pytest.mark.parametrize("options", [{}, {"activation_bits": 16, "weight_bits": 16}])
@pytest.mark.parametrize(("between", "decades"), [("Identity", 3), ("Identity", 12), ("Relu", 6), ("Abs", 3)])
def test_columns_of_very_different_sizes(net, decades, between, options):
    sizes = np.logspace(-decades / 2, decades / 2, 7)
    y = net.MatMul(getattr(net, between)(net.input([1, 7])), net.normal(7, 7) / sizes[:, None])
    assert unseen_sqnr(net, head(net, y, 7), sizes * net.normal(COUNT, 7), **options) > 22


def test_a_table_of_raw_columns_with_a_category(net):
    x, rng = net.input([1, 4]), net.rng
    category = net.Gather(net.normal(23, 3), net.Cast(net.Gather(x, 3, axis=1), to=INT))
    scaled = net.Div(net.Sub(net.Slice(x, [0], [3], [1]), [2005.0, 6e4, 0.002]), [9.0, 2e4, 0.001])
    columns = rng.integers(1990, 2020, COUNT), rng.normal(6e4, 2e4, COUNT), rng.normal(0.002, 0.001, COUNT)
    rows = np.stack([*columns, rng.integers(23, size=COUNT)], 1)
    assert unseen_sqnr(net, head(net, net.Concat(scaled, category, axis=1), 6), rows) > 22


@pytest.mark.parametrize("is_stated", [False, True])
@pytest.mark.parametrize("rows", [7, 200, 3000, 70_000])
def test_ids_in_a_float_input(net, rows, is_stated):
    y = net.Gather(net.normal(rows, 2), net.Cast(net.input([1, 9]), to=INT))
    options = {"inputs": {"x": {"range": (0, rows - 1)}}} if is_stated else {}
    assert unseen_sqnr(net, y, net.rng.integers(rows, size=(COUNT, 9)), **options) > 60


@pytest.mark.parametrize(("most", "modulus"), [(1, 2), (6, 7), (400, 11)])
def test_the_remainder_of_a_product_of_whole_numbers(net, most, modulus):
    sums = net.MatMul(net.input([1, 24]), 1.0 * net.rng.integers(most + 1, size=(24, 5)))
    y = net.Mod(net.MatMul(sums, 1.0 * net.rng.integers(2, size=(5, 5))), float(modulus), fmod=1)
    assert unseen_sqnr(net, y, net.rng.integers(most + 1, size=(COUNT, 24))) > 60


def test_whole_numbers_compared_for_equality(net):
    x = net.input([1, 8])
    y = head(net, net.Cast(net.Equal(net.Mul(x, 3.0), 21.0), to=FLOAT), 8)
    assert (
        unseen_sqnr(net, net.Add(y, head(net, net.Div(x, 90.0), 8)), net.rng.integers(11, size=(COUNT, 8)))
        > 30
    )


@pytest.mark.parametrize("norm", ["layer", "length", "twice"])
@pytest.mark.parametrize("is_seen", [False, True])
def test_a_token_of_zeros_stays_zero(net, norm, is_seen):
    x, tokens = net.MatMul(net.input([1, 5, 12]), net.weights(12, 12)), net.normal(COUNT, 5, 12) + 2
    x = net.MatMul(net.Relu(x), net.weights(12, 12))
    if norm == "length":
        y = net.Div(x, net.Clip(net.ReduceL2(x, axes=[2]), 1e-12))
    else:
        y = net.LayerNormalization(x, np.ones(12), epsilon=1e-12)
    if norm == "twice":
        y = net.LayerNormalization(net.MatMul(y, net.weights(12, 12)), np.ones(12), epsilon=1e-12)
    tokens[0 if is_seen else SEEN :, 3:] = 0
    assert unseen_sqnr(net, y, tokens) > 25


READERS = {
    "tanh": lambda net, x: net.Tanh(x),
    "exp": lambda net, x: net.Exp(x),
    "relu": lambda net, x: net.Relu(x),
    "softplus": lambda net, x: net.Softplus(net.Mul(x, 0.5)),
    "max": lambda net, x: net.MatMul(net.ReduceMax(x, axes=[1]), net.weights(6, 6)),
    "pool": lambda net, x: net.MaxPool(net.Transpose(x, perm=[0, 2, 1]), kernel_shape=[5]),
    "softmax": lambda net, x: net.Softmax(net.Div(net.Add(x, net.normal(6)), 2.0), axis=1),
    "log of a sum": lambda net, x: net.ReduceLogSumExp(x, axes=[1]),
    "log softmax": lambda net, x: net.Exp(net.LogSoftmax(x, axis=1)),
    "top": lambda net, x: net.TopK(x, [1], axis=1, outputs=2)[0],
    "floor": lambda net, x: net.Max(x, -3.0),
}


def masked(net, value, is_added):
    """The first feature says whether a token counts, and the first token always does."""
    x, tokens = net.input([1, 5, 6]), net.normal(COUNT, 5, 6)
    tokens[..., 0] = (net.rng.random((COUNT, 5)) < 0.6) | (np.arange(5) == 0)
    counts, scores = net.Greater(net.Slice(x, [0], [1], [2]), 0.5), net.MatMul(x, net.weights(6, 6))
    return net.Add(scores, net.Where(counts, 0.0, value)) if is_added else net.Where(
        counts, scores, value
    ), tokens


@pytest.mark.parametrize(
    ("value", "is_added"), [(-1e4, False), (-1e9, True), (-np.inf, False), (-np.inf, True)]
)
@pytest.mark.parametrize("reader", READERS)
def test_a_mask_before(net, reader, value, is_added):
    scores, tokens = masked(net, value, is_added)
    assert unseen_sqnr(net, READERS[reader](net, scores), tokens) > 25


@pytest.mark.parametrize("value", [-np.inf, -1e9, 3e38])
def test_a_mask_in_an_output(net, value, tmp_path):
    y, tokens = masked(net, value, False)
    net.quantize(y, samples=[{"x": row[None].astype("f4")} for row in tokens]).save(tmp_path / "m.intone")
    model, feed = intone.load(tmp_path / "m.intone"), {"x": tokens[:1].astype("f4")}
    for backend in ("native", "reference"):
        np.testing.assert_allclose(
            intone.Session(model, backend=backend).run(feed)[y], net.run(feed)[y], atol=0.05
        )
    assert 30 < intone.evaluate(model, net.path, tokens).sqnr[y] < 60


@pytest.mark.parametrize("turns", [30, 5000])
@pytest.mark.parametrize("wave", ["Sin", "Cos"])
def test_a_wave_of_a_summed_phase(net, wave, turns):
    phase = net.Mul(net.CumSum(net.input([1, 50]), 1), 2 * np.pi * turns / 50)
    assert unseen_sqnr(net, getattr(net, wave)(phase), net.rng.uniform(0.5, 1.5, (COUNT, 50))) > 22


def test_small_differences_of_large_logits(net):
    y = net.Softmax(net.input([1, 6]))
    assert unseen_sqnr(net, y, net.normal(COUNT, 6) + net.rng.uniform(0, 3e4, (COUNT, 1))) > 25


def test_more_bits_are_no_worse_for_a_spectrum(net):
    x, waves = net.input([1, 32]), np.exp(2j * np.pi * np.outer(np.arange(32), np.arange(1, 16)) / 32)
    power = net.Add(*(net.Pow(net.MatMul(x, part), 2.0) for part in (waves.real, waves.imag)))
    y = net.Log(net.Add(net.MatMul(power, np.eye(5).repeat(3, 0)), 1e-9))
    frames = net.normal(COUNT, 32) * np.logspace(-3, 0, COUNT)[net.rng.permutation(COUNT), None]
    default = unseen_sqnr(net, y, frames)
    assert default > 25
    for options in ({"activation_bits": 16}, {"weight_bits": 16}, {"activation_bits": 16, "weight_bits": 16}):
        assert unseen_sqnr(net, y, frames, **options) > default - 1
