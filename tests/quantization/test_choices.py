"""Each option has its effect, and runs on native kernels."""

import itertools

import numpy as np
import pytest

import intone
from intone import Session
from intone.codegen import TARGETS, emit
from intone.ir import ops

from support.networks import assert_same_bits, products, residual_network, values_of

SCHEMES = ("symmetric", "affine")
EIGHT = {"weight_bits": 8, "activation_bits": 8}


def feeds(rows):
    return [{"x": row[None].astype(np.float32)} for row in rows]


def span(value):
    return value.range.most - value.range.least


def weight_levels(product):
    weights = ops.data_of(product.inputs[1]).astype(int)
    return (
        np.ptp(
            weights.T if isinstance(product.op, ops.MatMul) else weights.reshape(len(weights), -1), axis=1
        ).max()
        + 1
    )


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 33),
        *(
            ({"weight_scheme": w, "activation_scheme": a}, 30)
            for w, a in itertools.product(SCHEMES, SCHEMES)
            if w == a or w == "affine"
        ),
        ({"granularity": "tensor"}, 30),
        ({"granularity": 5}, 33),
        ({"granularity": 3, "weight_scheme": "affine", "requantize": "shift"}, 27),
        ({"weight_bits": 4, "activation_bits": 4}, 12),
        ({"weight_bits": 16}, 33),
        ({"activation_bits": 16}, 40),
        ({"weight_bits": 16, "activation_bits": 16}, 70),
        (
            {
                "weight_bits": 16,
                "activation_bits": 16,
                "weight_scheme": "affine",
                "activation_scheme": "symmetric",
            },
            70,
        ),
        ({"requantize": "wide"}, 33),
        ({"requantize": "shift"}, 27),
        ({"rounding": "nearest", "bias_correction": "none", "balance": False, "calibrator": "minmax"}, 28),
    ],
    ids=str,
)
def test_it_runs_natively_and_follows_float(net, options, least):
    model = net.quantize(residual_network(net), **options)
    assert_same_bits(model, net.samples(1)[0])
    assert net.sqnr(model, backend="native") > least
    assert not any("int64" in step.kind for step in emit(model.program, TARGETS["avx2"]).calls)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_bit_helps_and_costs_its_bytes(net, tmp_path, scheme):
    y, samples, results = net.MatMul(net.input([1, 200]), net.normal(200, 200)), net.samples(), []
    for bits in (2, 3, 4, 5, 6, 7, 8, 16):
        model = net.quantize(y, samples=samples, weight_bits=bits, activation_bits=bits, weight_scheme=scheme)
        (product,) = products(model)
        assert span(product.inputs[0]) == 2**bits - 1
        assert 2 ** (bits - 1) < weight_levels(product) <= 2**bits
        model.save(tmp_path / "m")
        assert 0 < (tmp_path / "m").stat().st_size - 200 * 200 * bits / 8 < 18_000
        results.append(net.sqnr(intone.load(tmp_path / "m")))
    assert min(np.diff(results)) > 4


def test_affine_suits_one_sided_numbers(net):
    y, samples = net.MatMul(net.input([1, 32]), net.rng.random((32, 8))), feeds(net.rng.random((64, 32)))

    def sqnr(**options):
        return net.sqnr(net.quantize(y, samples=samples, rounding="nearest", **options))

    coarse = {"weight_bits": 5, "activation_bits": 16}
    assert sqnr(**coarse, weight_scheme="affine") > sqnr(**coarse) + 4
    coarse = {"weight_bits": 16, "activation_bits": 5}
    assert sqnr(**coarse) > sqnr(**coarse, activation_scheme="symmetric") + 4


def test_symmetric_has_no_zero_point(net):
    model = net.quantize(residual_network(net), activation_scheme="symmetric")
    assert not any(product.inputs[0].origin.encoding.zero_point.any() for product in products(model)[1:])
    assert model.encode(net.calibration[0])["x"].dtype == np.int8


def test_a_scale_for_each_channel_saves_a_small_row(net):
    big = net.MatMul(net.input([1, 32]), net.normal(32, 2) * [100, 1])
    y, samples = net.Slice(big, [1], [2], [1]), net.samples()
    by_tensor = net.quantize(y, samples=samples, granularity="tensor", **EIGHT)
    assert all(
        value.origin.encoding.scale.size == 1 for value in by_tensor.program.values if value.origin.encoding
    )
    assert net.sqnr(net.quantize(y, samples=samples, **EIGHT)) > net.sqnr(by_tensor) + 20


@pytest.mark.parametrize("groups", [1, 2])
def test_slices_save_the_neighbours_of_a_skewed_channel(net, groups):
    skew = np.tile(np.r_[np.full(4, 80.0), np.ones(6)], groups)[:, None, None]
    y = net.Conv(
        net.input([1, 10 * groups, 5, 5]), net.weights(6, 10, 3, 3) / skew[:10], group=groups, pads=[1] * 4
    )
    samples, plain = feeds(net.normal(30, 10 * groups, 5, 5) * skew), EIGHT | {"balance": False}
    sliced = net.quantize(y, samples=samples, granularity=4, **plain)
    assert [product.inputs[1].shape[-1] for product in products(sliced)] == [4, 4, 2]
    assert len(np.unique(sliced.inputs[0].encoding.scale)) == 3 * groups
    assert net.sqnr(sliced, backend="native") > net.sqnr(net.quantize(y, samples=samples, **plain)) + 20


def reach(net, rows, **options):
    """The greatest real that the input's encoding holds."""
    net.nodes or net.MatMul(net.input([1, rows.shape[1]]), net.normal(rows.shape[1], 4))
    model = net.quantize("t0_0", samples=feeds(rows), **EIGHT | {"balance": False} | options)
    return model.inputs[0].encoding.decode(np.array(model.program.inputs["x"].range.most)).item()


def test_calibrators_beside_an_outlier(net):
    rows = net.normal(400, 256)
    rows[300, 5] = 40
    assert reach(net, rows, calibrator="minmax") == pytest.approx(40, rel=0.02)
    for share in (99, 99.9):
        assert reach(net, rows, calibrator="percentile", percentile=share) == pytest.approx(
            np.percentile(rows, share), rel=0.04
        )
    for deviations in (2, 3):
        assert reach(net, rows, calibrator="sigma", sigma_lambda=deviations) == pytest.approx(
            deviations * rows.std(), rel=0.04
        )
    assert reach(net, rows, calibrator="sigma", sigma_lambda=39) == pytest.approx(40, rel=0.02)
    assert reach(net, rows, calibrator="moving-average") == pytest.approx(rows.max(1)[-30:].mean(), rel=0.1)
    assert reach(net, rows, calibrator="moving-average", momentum=0.01) == pytest.approx(
        rows[-1].max(), rel=0.03
    )
    assert 2.5 < reach(net, rows, calibrator="entropy") < 8
    assert 2 < reach(net, rows, calibrator="mse", activation_bits=4) < 25


def test_requantize_modes(net):
    y, samples = residual_network(net), net.samples()

    def requantizes(mode):
        return values_of(net.quantize(y, samples=samples, requantize=mode), ops.Requantize)

    def is_narrow(value):
        return value.op.stage_bounds(value.inputs[0].range)["product"].fits("int32")

    assert all(map(is_narrow, requantizes("narrow")[:-1]))  # the last one makes the wide output
    assert all(2**30 <= value.op.multiplier.max() < 2**31 for value in requantizes("wide"))
    assert {int(x) for value in requantizes("shift") for x in value.op.multiplier.flat} == {1}


@pytest.mark.parametrize(
    ("bits", "dtype", "least"), [(8, np.uint8, 30), (16, np.int16, 33), (32, np.int32, 33)]
)
def test_output_bits(net, bits, dtype, least):
    model = net.quantize(y := residual_network(net), output_bits=bits)
    assert Session(model, backend="reference").run_integer(model.encode(net.calibration[0]))[y].dtype == dtype
    assert net.sqnr(model) > least


def test_layers_by_name_and_by_operator(net):
    layers = {
        "Conv": {"weight_bits": 6},
        "block/*": {"weight_bits": 3, "requantize": "shift"},
        "head": {"activation_bits": 16},
    }
    model = net.quantize(residual_network(net), **EIGHT, layers=layers)
    found = {product.origin.node: product for product in products(model)}
    assert [
        int(weight_levels(found[name]) - 1).bit_length() for name in ("stem", "block/a", "block/b", "head")
    ] == [6, 3, 3, 8]
    assert [name for name, product in found.items() if product.inputs[0].dtype.itemsize == 2] == ["head"]
    reads = [found[name].inputs[0] for name in ("block/b", "depthwise")]  # what block/a and block/b write
    assert [value.op.multiplier.tolist() for value in reads] == [[1], [1]]
    assert model.program.users[found["stem"]][0].op.multiplier.min() > 1


@pytest.mark.parametrize("layout", ["HWC", "NHWC"])
def test_a_cameras_frames_go_in_unchanged(net, layout):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    frames = net.rng.integers(20, 200, (8, 12, 12, 3), np.uint8)
    reals = ((frames / 255 - mean) / std).transpose(0, 3, 1, 2).astype(np.float32)
    camera = {"dtype": "uint8", "scale": 1 / (255 * std), "zero_point": 255 * mean, "layout": layout}
    model = net.quantize(residual_network(net), samples=feeds(reals), inputs={"x": camera})
    session = Session(model)
    np.testing.assert_array_equal(model.encode(reals)["x"], frames)
    np.testing.assert_equal(model.decode(session.run_integer({"x": frames})), session.run(reals))
    assert not values_of(model, ops.Transpose)
    assert net.sqnr(model) > 33


def test_16_bit_audio_goes_in_unchanged(net):
    y, audio = (
        net.Conv(net.input([1, 1, 400]), net.weights(8, 1, 25), strides=[10]),
        (net.normal(8, 1, 400) * 3000).astype(np.int16),
    )
    model = net.quantize(
        y, samples=feeds(audio / 32768), inputs={"x": {"dtype": np.int16, "scale": 1 / 32768}}
    )
    np.testing.assert_array_equal(model.encode(audio / 32768)["x"], audio, strict=True)
    assert net.sqnr(model, backend="native") > 40


def test_an_inputs_range_overrides_the_samples(net):
    assert reach(net, net.normal(20, 8), inputs={"x": {"range": (-50, 50)}}) == pytest.approx(50, rel=0.02)
