"""QONNX's quantizers, against their specification written out in NumPy."""

import math

import numpy as np
import onnx
import pytest

import intone
from intone import IntoneError
from intone.codegen import TARGETS, emit
from intone.importers.onnx.qonnx_to_onnx import in_standard_operators
from intone.ir import ops, trace
from intone.runtime import runnable_targets

from support.imports import QONNX, as_written, convolved, imported, operators, quant, run
from support.networks import assert_same_bits, values_of

ROUNDINGS = {
    "ROUND": round,
    "half_even": round,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "DOWN": int,
    "UP": lambda x: math.ceil(x) if x > 0 else math.floor(x),
    "HALF_UP": lambda x: math.floor(x + 0.5) if x > 0 else math.ceil(x - 0.5),
    "HALF_DOWN": lambda x: math.ceil(x - 0.5) if x > 0 else math.floor(x + 0.5),
}
RAMP = np.arange(-2400, 2401, dtype=np.float32)[None] / 32


def rounded(x, mode="ROUND"):
    return np.vectorize(ROUNDINGS[mode])(x.astype(float))


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize(
    ("bits", "signed", "narrow", "low", "high"),
    [(3, 1, 1, -3, 3), (2, 0, 1, 0, 2), (1, 0, 0, 0, 1), (8, 1, 0, -128, 127)],
)
@pytest.mark.parametrize("first", [True, False])
def test_every_rounding_mode(net, mode, bits, signed, narrow, low, high, first):
    x = net.input(RAMP.shape)
    x = x if first else quant(net, x, 1 / 32, 16)
    model = imported(net, quant(net, x, 0.5, bits, 1.0, signed, narrow, rounding_mode=mode))
    np.testing.assert_array_equal(run(model, RAMP), (rounded(np.clip(RAMP * 2 + 1, low, high), mode) - 1) / 2)


@pytest.mark.parametrize("domain", [QONNX, "onnx.brevitas", "finn.custom_op.general", ""])
@pytest.mark.parametrize("op", ["BipolarQuant", "Quant", "IntQuant"])
def test_zero_is_plus_one_in_any_domain_imported_or_not(net, op, domain):
    x = net.input([1, 5])
    y = (
        net.BipolarQuant(x, 0.25, domain=domain)
        if op == "BipolarQuant"
        else quant(net, x, 0.25, 1, op=op, domain=domain)
    )
    file = onnx.load(net.save(y))
    del file.opset_import[1:]
    onnx.save(file, net.path)
    got = run(intone.quantize(net.path), np.array([[-3, -1e-30, 0, 1e-30, 3]], np.float32), "native")
    assert got.tolist() == [[-0.25, -0.25, 0.25, 0.25, 0.25]]


@pytest.mark.parametrize("factor", [2.0, -2.0])
def test_arithmetic_before_the_first_quantizer(net, factor):
    x = net.Sub(net.Mul(net.Flatten(net.input([1, 1, RAMP.size])), factor), 1.0)
    for y, want in (
        (net.BipolarQuant(x, 1.0, domain=QONNX), np.where(RAMP * factor >= 1, 1, -1)),
        (quant(net, x, 1.0, 2, narrow=1), rounded(np.clip(RAMP * factor - 1, -1, 1))),
    ):
        model = imported(net, y)
        np.testing.assert_array_equal(run(model, RAMP[None]), want)
        assert factor < 0 or operators(model) == {"reshape"}


@pytest.mark.parametrize("mode", ["FLOOR", "ROUND", "CEIL"])
def test_both_versions_of_trunc(net, mode):
    x = quant(net, net.input(RAMP.shape), 1 / 32, 16)
    whole = rounded(RAMP * 4 + 8)
    model = imported(net, net.Trunc(x, 0.25, 8.0, 10.0, 8.0, rounding_mode=mode, domain=QONNX))
    np.testing.assert_array_equal(run(model, RAMP), (rounded(whole / 4, mode) - 8) / 4)
    model = imported(net, net.Trunc(x, 0.25, 8.0, 10.0, 2.0, 5.0, rounding_mode=mode, narrow=1, domain=QONNX))
    np.testing.assert_array_equal(run(model, RAMP), (rounded(np.clip(whole / 8, -15, 15), mode) - 1) * 2)


@pytest.mark.parametrize(("layout", "rows", "count"), [("", 3, 3), ("NHWC", 3, 40), ("NCHW", 1, 1)])
def test_multi_threshold(net, layout, rows, count):
    limits, given = net.rng.integers(-40, 40, (rows, count)) / 8, net.rng.integers(-50, 50, (1, 3, 3, 3)) / 8
    x = net.MultiThreshold(
        net.input(given.shape), limits, out_scale=2.0, out_bias=-1.0, data_layout=layout, domain=QONNX
    )
    reached = given[..., None] >= (limits if layout == "NHWC" else limits[:, None, None])
    np.testing.assert_array_equal(run(imported(net, x), given), 2 * reached.sum(-1) - 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bits": 2.5}, "bit width"),
        ({"scale": 0.0}, "scale is zero"),
        ({"rounding_mode": "ODD"}, "rounding mode"),
    ],
)
def test_bad_quantizers(net, given, message):
    with pytest.raises(IntoneError, match=f'Quant: its {message}.*"q"'):
        imported(net, quant(net, net.input([1, 4]), **{"scale": 1.0, "bits": 4, "name": "q"} | given))


def batch_norm(net, x, count, spread):
    """Falling and constant channels too. Returns the node, and the same in NumPy."""
    gain = (net.rng.uniform(0.5, 2, count) * np.resize([1, -1, 1, 0, -1], count)).astype("f4")
    offset, mean = net.normal(2, count).astype("f4") + 1
    y = net.BatchNormalization(x, gain, offset, mean, np.full(count, spread**2, "f4"), epsilon=0.0)
    gain, offset, mean = (array[:, None, None] for array in (gain, offset, mean))
    return y, lambda x: (x - mean) / np.float32(spread) * gain + offset


CHAINS = {
    "nothing": (lambda n, x: x, lambda x: x),
    "Relu": (lambda n, x: n.Relu(x), lambda x: np.maximum(x, 0)),
    "LeakyRelu": (lambda n, x: n.LeakyRelu(x, alpha=0.25), lambda x: np.maximum(x, x / 4)),
    "Clip, turned": (lambda n, x: n.Sub(1.0, n.Clip(x, -0.7, 2.3)), lambda x: 1 - np.clip(x, -0.7, 2.3)),
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("bits", [1, 2, 4])
def test_thresholds_at_every_accumulator_value(net, chain, bits):
    weights = net.rng.integers(-7, 8, (10, 8, 3, 3)) / 8
    x = net.Conv(
        quant(net, net.input([1, 8, 3, 3]), 0.25, 4), quant(net, weights, 1 / 8, 4), np.arange(10) / 7
    )
    x, normalized = batch_norm(net, x, 10, 16)
    model = imported(net, quant(net, CHAINS[chain][0](net, x), 0.375, bits))
    assert operators(model) <= {"conv", "threshold", "transpose"}
    (threshold,) = values_of(model, ops.Threshold)
    proven = threshold.inputs[0].range
    sums = np.arange(proven.least, proven.most + 1).reshape(-1, 1, 1, 1)
    reals = CHAINS[chain][1](
        normalized((sums / 32 + np.arange(10, dtype="f4")[:, None, None] / 7).astype("f4"))
    )
    want = (
        reals >= 0 if bits == 1 else rounded(np.clip(reals / 0.375, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
    )
    is_possible = (proven.low <= sums) & (sums <= proven.high)
    assert is_possible.sum() > 30_000
    np.testing.assert_array_equal(
        threshold.op.evaluate([sums], ())[is_possible], want.transpose(0, 2, 3, 1)[is_possible]
    )


def test_a_function_that_is_not_monotone_before_few_codes(net):
    model = imported(
        net, quant(net, net.Abs(quant(net, net.input(RAMP.shape), 1 / 32, 16)), 8.0, 3, signed=0)
    )
    np.testing.assert_array_equal(run(model, RAMP), rounded(np.minimum(np.abs(RAMP) / 8, 7)) * 8)


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("explicit", [False, True])
def test_padding_between_plus_and_minus_one(net, channels, explicit):
    weights, given = net.normal(5, channels, 3, 3), net.normal(1, channels, 4, 4).astype("f4")
    x, signs = (net.BipolarQuant(own, 1.0, domain=QONNX) for own in (net.input(given.shape), weights))
    x = net.Neg(net.Pad(x, [0, 0, 1, 1] * 2)) if explicit else x
    model = imported(net, net.Conv(x, signs, pads=[1 - explicit] * 4))
    want = convolved(np.sign(given), np.sign(weights), 1) * (-1 if explicit else 1)
    np.testing.assert_array_equal(run(model, given, "native"), want)
    assert (channels == 8) == any(
        "popcount" in step.kind for step in emit(model.program, TARGETS["avx2"]).calls
    )


@pytest.mark.usefixtures("emulated_targets")
def test_a_network_in_the_style_of_blueoil(net):
    table, pixels = net.rng.uniform(-0.5, 2.5, (256, 8)), net.rng.integers(0, 256, (4, 12, 12, 3), np.uint8)
    step, quantizers = np.float32(2 / 3), []

    def two_bits(y, reals):
        codes = rounded(np.clip(reals / step, 0, 3))
        quantizers.append(codes)
        return quant(net, y, step, 2, signed=0), codes * step

    def block(x, reals, outputs):
        weights, scales = (
            net.normal(outputs, reals.shape[1], 3, 3),
            2.0 ** net.rng.integers(-3, -1, (outputs, 1, 1, 1)),
        )
        y = net.Conv(x, net.BipolarQuant(weights, scales, domain=QONNX), pads=[1] * 4)
        y, normalized = batch_norm(net, y, outputs, 4)
        return two_bits(net.Relu(y), normalized(convolved(reals, np.sign(weights) * scales, 1)))

    x = net.Reshape(
        net.Gather(table, net.Cast(net.input(["batch", 12, 12, 3], dtype="uint8"), to=7)), [-1, 12, 12, 24]
    )
    x, reals = two_bits(x, table.astype("f4")[pixels].reshape(4, 12, 12, 24))
    x, reals = block(net.Transpose(x, perm=[0, 3, 1, 2]), reals.transpose(0, 3, 1, 2), 16)
    blocks = reals.reshape(4, 16, 6, 2, 6, 2)
    y, pooled = block(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), blocks.max((3, 5)), 32)
    joined = np.concatenate([blocks.transpose(0, 3, 5, 1, 2, 4).reshape(4, 64, 6, 6), pooled], 1)
    y, reals = block(net.Concat(net.SpaceToDepth(x, blocksize=2), y, axis=1), joined, 10)
    model = imported(net, y)

    assert [np.unique(codes).tolist() for codes in quantizers] == [[0, 1, 2, 3]] * 4
    for target in runnable_targets():
        (got,) = intone.Session(model, target=target.name).run_integer({"x": pixels}).values()
        np.testing.assert_array_equal(got, quantizers[-1])
    inner = [y for value, y in trace(model.program, {"x": pixels[:1]}) if isinstance(value.op, ops.Threshold)]
    np.testing.assert_equal(inner, [codes[:1].transpose(0, 2, 3, 1) for codes in quantizers[1:]])
    assert operators(model) == {"gather", "conv", "threshold", "pool", "reshape", "transpose", "concat"}
    steps = emit(model.program, TARGETS["avx2"]).calls
    assert [
        step.kind.split()[0] for step in steps if any(value.op.name == "plane" for value in step.values)
    ] == ["map", "popcount", "popcount"]
    assert sum(step.kind.startswith("popcount") for step in steps) == 3
    assert_same_bits(model, pixels)


def test_weights_take_their_own_width_in_the_file(net, tmp_path):
    signs = net.BipolarQuant(net.normal(512, 256), 1.0, domain=QONNX)
    model = imported(net, net.MatMul(net.BipolarQuant(net.input([1, 512]), 1.0, domain=QONNX), signs))
    model.save(tmp_path / "binary")
    assert (tmp_path / "binary").stat().st_size < 512 * 256 / 8 + 5000
    given = net.normal(1, 512)
    np.testing.assert_array_equal(run(intone.load(tmp_path / "binary"), given), run(model, given))


@pytest.mark.parametrize(("bits", "signed", "zero_point"), [(1, 1, 0.0), (1, 0, 0.0), (3, 1, 1.0)])
def test_the_peers_are_timed_on_the_same_function(net, bits, signed, zero_point):
    model = imported(net, quant(net, net.input(RAMP.shape), 0.5, bits, zero_point, signed))
    standard = in_standard_operators(onnx.load(net.path)).SerializeToString()
    np.testing.assert_array_equal(as_written(standard, {"x": RAMP}), run(model, RAMP))


FORMS = {
    **{mode: lambda net, x, mode=mode: quant(net, x, 0.5, 4, 1.0, rounding_mode=mode) for mode in ROUNDINGS},
    "first Trunc": lambda net, x: net.Trunc(x, 0.25, 0.0, 8.0, 6.0, domain=QONNX),
    "second Trunc": lambda net, x: net.Trunc(x, 0.25, 4.0, 8.0, 1.0, 3.0, domain=QONNX, rounding_mode="CEIL"),
    "channels first": lambda net, x: thresholds(
        net, net.Reshape(x, [1, 2, -1]), out_scale=2.0, out_bias=-1.0
    ),
    "channels last": lambda net, x: thresholds(net, net.Reshape(x, [1, -1, 2])),
    "NHWC": lambda net, x: thresholds(net, net.Reshape(x, [1, 2, -1, 2]), data_layout="NHWC"),
}


def thresholds(net, x, **attributes):
    return net.MultiThreshold(x, np.array([[-1.0, 0.5, 2], [-3, -2, 0]]), domain=QONNX, **attributes)


@pytest.mark.parametrize("form", FORMS)
def test_onnx_runtime_runs_every_form_for_eval(net, form):
    x = np.arange(-32, 32, dtype=np.float32)[None] / 8
    model = imported(net, y := FORMS[form](net, quant(net, net.input(x.shape), 0.125, 8)))
    assert intone.evaluate(model, net.path, x).sqnr[y] == 150


def test_thresholds_that_fit_either_axis_are_refused(net):
    with pytest.raises(IntoneError, match="data_layout"):
        imported(net, thresholds(net, quant(net, net.input([1, 2, 2]), 0.125, 8)))
