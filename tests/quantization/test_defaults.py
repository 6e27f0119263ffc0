"""Each default step, on a case that needs it."""

import numpy as np
import pytest

from intone.codegen import TARGETS, emit
from intone.ir import ops
from intone.quantization.pipeline import quantize_file

from support.networks import products, residual_network

EIGHT = {"weight_bits": 8, "activation_bits": 8}  # so that widening rescues nothing


def feeds(rows):
    return [{"x": row[None].astype(np.float32)} for row in rows]


def gain(net, y, better, worse, samples=None, test=None, saturate=False):
    samples = samples or net.samples(64)
    first, second = (
        net.sqnr(net.quantize(y, samples=samples, **EIGHT | own), test, saturate=saturate)
        for own in (better, worse)
    )
    return first - second


@pytest.mark.parametrize("between", ["nothing", "depthwise", "residual"])
def test_balance_saves_small_channels(net, between):
    spread = np.r_[100.0, np.ones(7)]
    x = net.Relu(net.Conv(net.input([1, 8, 6, 6]), net.weights(8, 8, 1, 1) * spread[:, None, None, None]))
    if between == "depthwise":
        x = net.Relu(net.conv(x, 8, 8, group=8))
    if between == "residual":
        x = net.Relu(
            net.Add(net.Conv(x, net.weights(8, 8, 1, 1) * np.outer(spread, 1 / spread)[..., None, None]), x)
        )
    y = net.Conv(x, net.weights(8, 8, 1, 1) / spread[:, None, None])
    assert gain(net, y, {}, {"balance": False}, test=net.samples()) > 15


def test_a_channel_that_calibration_barely_excites_is_not_clipped(net):
    def sparse(count):
        return feeds(net.rng.exponential(size=(count, 200)) * (net.rng.random((count, 200)) < 0.04))

    model = net.quantize(net.MatMul(net.input([1, 200]), net.normal(200, 10)), samples=sparse(60), **EIGHT)
    assert net.sqnr(model, sparse(60)) > 27


def test_error_feedback_uses_correlated_inputs(net):
    y, mixing = net.MatMul(net.input([1, 64]), net.normal(64, 16)), net.normal(4, 64)
    samples, test = (feeds(net.normal(count, 4) @ mixing + net.normal(count, 64) / 20) for count in (400, 50))
    assert gain(net, y, {"weight_bits": 4}, {"weight_bits": 4, "rounding": "nearest"}, samples, test) > 6


def test_regular_bias_correction_removes_a_shifted_mean(net):
    y, plain = net.MatMul(net.input([1, 64]), net.normal(64, 16)), {"weight_bits": 3, "rounding": "nearest"}
    samples = feeds(net.normal(100, 64) + 8)
    assert (
        gain(net, y, plain | {"bias_correction": "regular"}, plain | {"bias_correction": "none"}, samples)
        > 12
    )


def test_iterative_bias_correction_also_removes_the_inputs_own_shift(net):
    y, samples = (
        net.MatMul(net.input([1, 64]), np.abs(net.normal(64, 16))),
        feeds(net.rng.random((100, 64)) ** 0.1),
    )
    clipped = {"inputs": {"x": {"range": (0, 0.85)}}}
    assert gain(net, y, clipped, clipped | {"bias_correction": "regular"}, samples, saturate=True) > 12


@pytest.mark.parametrize(
    ("mean", "std"), [(0, 1), (0.5, 0.5), (0, 1 / 255), ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_pixels_are_encoded_without_loss(net, mean, std, channels_last):
    x = net.input([1, 16, 16, 3] if channels_last else [1, 3, 16, 16])
    y = net.conv(net.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x, 3, 4)
    pixels = net.rng.integers(256, size=(12, 16, 16, 3))
    order = (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    reals = ((pixels / 255 - mean) / std).transpose(order)
    np.testing.assert_array_equal(
        net.quantize(y, samples=feeds(reals)).encode(reals)["x"], pixels.transpose(order)
    )


def test_a_few_distinct_values_are_not_taken_for_pixels(net):
    model = net.quantize(
        net.MatMul(net.input([1, 8]), net.normal(8, 2)), samples=feeds(net.rng.integers(3, size=(30, 8)))
    )
    assert net.sqnr(model, feeds(net.rng.random((30, 8)) * 2)) > 30


def test_weights_keep_the_limit_of_avx2_where_that_is_cheap(net):
    x = net.input([1, 32, 6, 6])
    direct = {"strides": [2, 2]}  # which rules out Winograd
    heavy_tailed = net.Conv(x, net.rng.laplace(size=(32, 32, 3, 3)), name="cheap", **direct)
    model = net.quantize(heavy_tailed, net.Conv(x, 1 + net.rng.random((32, 32, 3, 3)), name="dear", **direct))
    dots = {
        step.node: step.kind.split()[1]
        for step in emit(model.program, TARGETS["avx2"]).calls
        if "conv" in step.kind
    }
    assert dots == {"cheap": "int8", "dear": "int16"}


def test_outputs_are_wide_and_compare_as_codes(net):
    model = net.quantize(y := residual_network(net))
    assert model.program.outputs[y].dtype == np.int32
    assert model.outputs[0].encoding.axis is None


def test_a_healthy_network_is_not_widened(net):
    assert quantize_file(net.save(residual_network(net)), net.samples(), {}).widened == []


def fragile_network(net, offset=60):
    """One tensor carries a signal on a large common offset, which its reader cancels."""
    x = net.Relu(net.MatMul(net.input([1, 16]), net.weights(16, 16), name="first"))
    carrier = net.MatMul(
        x, net.weights(16, 1) * offset + np.c_[net.weights(16, 8), np.zeros((16, 8))], name="second"
    )
    x = net.Relu(net.MatMul(carrier, np.r_[np.eye(8), -np.eye(8)], name="cancels"))
    return net.MatMul(x, net.weights(8, 8), name="last")


def test_only_what_fails_is_widened(net):
    path, samples = net.save(fragile_network(net)), net.samples(100)
    outcome = quantize_file(path, samples, {})
    assert 'the input of "cancels": 16 bits' in outcome.widened
    assert not any(name in " ".join(outcome.widened) for name in ("first", "last"))
    assert [value.inputs[0].dtype.itemsize for value in products(outcome.model)] == [1, 1, 2, 1]
    assert net.sqnr(outcome.model, samples, backend="native") > 28
    assert net.sqnr(quantize_file(path, samples, EIGHT).model, samples) < 12


def test_narrow_is_exact_because_the_weights_absorb_the_multiplier(net):
    model = net.quantize(net.conv(net.Relu(net.conv(net.input([1, 64, 4, 4]), 64, 8)), 8, 2))
    sums, (codes,) = products(model)[0], model.program.users[products(model)[0]]
    assert isinstance(codes.op, ops.Requantize)
    assert all(stage.fits("int32") for stage in codes.op.stage_bounds(sums.range).values())
    ratio = sums.origin.encoding.scale / codes.origin.encoding.scale
    np.testing.assert_allclose(codes.op.multiplier / 2.0**codes.op.shift, ratio, rtol=1e-9)


@pytest.mark.parametrize(("size", "wide"), [(1, ["input", "weights"]), (3, ["input"])])
def test_both_operands_are_widened_where_that_takes_no_time(net, size, wide):
    carrier = net.Conv(net.input([1, 16, 4, 4]), np.r_[net.weights(8, 16, 1, 1), np.zeros((8, 16, 1, 1))] + 3)
    difference = np.zeros((8, 16, size, size))
    difference[:, :, 0, 0] = np.c_[np.eye(8), -np.eye(8)]
    path = net.save(net.Conv(carrier, difference, name="last"))
    widened = quantize_file(path, net.samples(100), {"balance": False}).widened  # so its weights are exact
    assert [x for x in widened if "last" in x] == [f'the {kind} of "last": 12 bits' for kind in wide]


def test_a_lone_culprit_is_widened_before_the_model_fails(net):
    path, samples = net.save(fragile_network(net, offset=2)), net.samples(100)
    before = net.sqnr(quantize_file(path, samples, EIGHT).model, samples)
    outcome = quantize_file(path, samples, {})
    assert 20 < before < net.sqnr(outcome.model, samples) - 4
    assert 1 <= len(outcome.widened) <= 2
