"""ONNX files in the forms that exporters write."""

import numpy as np
import onnx
import pytest
from onnx import helper

import intone
from intone import IntoneError, Session

from support.networks import assert_same_bits, products


def untouched():
    pytest.fail("calibration started")
    yield


def test_shared_weights_and_odd_names(net):
    x, shared = net.input([1, 4, 5, 5], name="in put"), net.constant(net.weights(4, 4, 1, 1))
    first = net.Mul(net.Conv(x, shared, name=""), net.normal(4, 1, 1), name="a.b")
    model = net.quantize(net.Conv(net.Relu(first, name="a_b"), shared, name=""))
    assert net.sqnr(model, backend="native") > 33


def test_odd_inputs_and_outputs(net):
    x, _ = net.input([1, 6]), net.input([1, 2], "unused")
    y = net.MatMul(x, net.normal(6, 3))
    net.inputs.append(helper.make_tensor_value_info("c0", 1, [6, 3]))  # an initializer
    outputs = (y, x, net.Constant(value_floats=[1.5, -2.0]), net.Identity(y), net.Identity(x))
    model = net.quantize(*outputs)
    assert [port.name for port in model.inputs] == ["x", "unused"]
    assert list(Session(model).run(net.calibration[0])) == list(outputs)
    assert net.sqnr(model, backend="native") > 35


def test_scalars(net):
    model = net.quantize(net.Mul(net.ReduceSum(net.input([5]), keepdims=0), net.input([], "gain")))
    assert net.sqnr(model, backend="native") > 60


def test_external_data(net, tmp_path):
    net.save(net.conv(net.input([1, 8, 5, 5]), 8, 8))
    onnx.save(onnx.load(net.path), net.path, save_as_external_data=True, location="weights.bin")
    samples = net.samples()
    assert net.sqnr(intone.quantize(net.path, samples), samples) > 35
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(IntoneError, match=r"weights\.bin, which is missing"):
        intone.quantize(net.path, samples)


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 18, 21, 23])
def test_each_opset_as_onnx_defines_it(net, opset):
    net.opset, x, pads = opset, net.input([1, 3, 4, 4]), [0, 0, 1, 0, 0, 0, 0, 1]
    x = (
        net.Pad(net.Clip(x, -1.0, 2.0), pads, 0.5)
        if opset >= 11
        else net.Pad(net.Clip(x, min=-1.0, max=2.0), pads=pads, value=0.5)
    )
    x = net.Slice(x, [1], [4], [2]) if opset >= 10 else net.Slice(x, starts=[1], ends=[4], axes=[2])
    mean = net.ReduceMean(x, [3]) if opset >= 18 else net.ReduceMean(x, axes=[3])
    flat = net.Squeeze(mean, [3]) if opset >= 13 else net.Squeeze(mean, axes=[3])
    assert net.sqnr(net.quantize(net.Softmax(x), net.Softmax(x, axis=2), flat)) > 60


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats(net, dtype):
    net.dtype = np.dtype(dtype)
    y = net.MatMul(
        net.Mul(net.Relu(net.MatMul(net.input([1, 8]), net.normal(8, 8))), [0.5]), net.normal(8, 3)
    )
    assert net.sqnr(net.quantize(y), backend="native") > 33


def test_an_input_of_bytes_goes_in_as_it_is(net):
    x = net.Transpose(net.input([1, 6, 6, 3], dtype=np.uint8), perm=[0, 3, 1, 2])
    y = net.conv(net.Div(net.Sub(net.Cast(x, to=1), 127.5), 127.5), 3, 4)
    pixels = [{"x": net.rng.integers(256, size=(1, 6, 6, 3), dtype=np.uint8)} for _ in range(8)]
    model = net.quantize(y, samples=pixels, weight_bits=16)
    np.testing.assert_equal(model.encode(pixels[0]), pixels[0])
    assert net.sqnr(model, backend="native") > 75


def test_batch_norm_and_bias_fold_into_the_product(net):
    y = net.Add(net.Conv(net.input([1, 2, 4, 4]), net.weights(3, 2, 1, 1)), net.normal(3, 1, 1))
    model = net.quantize(net.BatchNormalization(y, net.normal(3), net.normal(3), net.normal(3), np.ones(3)))
    assert {value.op.name for value in model.program.values} == {
        "input",
        "constant",
        "transpose",
        "conv",
        "requantize",
    }
    assert len(products(model)) == 1


def test_one_error_lists_all_that_is_unsupported_before_calibration(net):
    x = net.input([1, 4, 4, 4])
    first, second = net.Det(x, name="head/det"), net.Mystery(x, name="custom", domain="example")
    third = net.Conv(net.Relu(second), net.normal(1, 4, 1, 1)), net.ConvTranspose(x, x, name="dynamic")
    net.save(first, *third)

    def samples():
        yield from net.samples(1)
        yield from untouched()

    for given in (samples(), None):
        with pytest.raises(
            IntoneError, match=r'(?s)Det.*"head/det".*example\.Mystery.*"custom".*constant.*"dynamic"'
        ):
            intone.quantize(net.path, given)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "not an ONNX model"), (b"PK\3\4...", "not an ONNX model")],
)
def test_what_is_no_model(net, content, message):
    if content is not None:
        net.path.write_bytes(content)
    with pytest.raises(IntoneError, match=message):
        intone.quantize(net.path, untouched())


def test_weights_that_are_not_finite(net):
    with pytest.raises(IntoneError, match=r'NaN or infinity \("bad"\)'):
        net.quantize(net.MatMul(net.input([1, 2]), np.array([[1.0], [np.nan]]), name="bad"))


def test_an_open_size_is_fixed_to_the_samples_or_by_shapes(net):
    y = net.conv(net.input(["n", 2, "h", "w"]), 2, 2)
    net.shapes["x"] = [1, 2, 5, 6]
    assert net.quantize(y).inputs[0].shape == (1, 2, 5, 6)
    assert net.quantize(y, shapes={"x": ("batch", 2, 5, 6)}).inputs[0].batch_axis == 0
    model = net.quantize(
        y, samples=[{"x": net.normal(1, 2, size, 12 - size).astype("f4")} for size in (3, 6)]
    )
    assert model.program.symbols == {"h": 8, "w": 16}


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_any_batch_size_works_whatever_the_file_says(net, batch):
    x = net.Relu(net.conv(net.input([batch, 2, 3, 3]), 2, 4))
    model = net.quantize(
        y := net.MatMul(net.Reshape(x, [-1 if batch == "n" else batch, 36]), net.normal(36, 5))
    )
    given = net.calibration[0]["x"]
    got = Session(model).run(np.concatenate([given] * 3))[y]
    np.testing.assert_allclose(got, np.concatenate([net.run({"x": given})[y]] * 3), atol=0.3)


def test_the_batch_is_followed_through_movement(net):
    x, shared = net.input([3, "batch", 4]), net.input([4], "shared")
    rows = net.Transpose(net.Add(x, shared), perm=[1, 0, 2])
    model = net.quantize(net.Unsqueeze(rows, [0]), net.Reshape(rows, [-1, 4]), net.Relu(x), net.Relu(shared))
    assert [port.batch_axis for port in model.inputs + model.outputs] == [1, None, 1, 0, 1, None]
    feed = {
        "x": np.concatenate([sample["x"] for sample in net.calibration[:5]], 1),
        "shared": net.calibration[0]["shared"],
    }
    assert net.sqnr(model, [feed], backend="native") > 60
    assert_same_bits(model, feed)


@pytest.mark.parametrize(
    "mix",
    [
        lambda n, x: n.Softmax(x, axis=0),
        lambda n, x: n.Sub(x, n.ReduceMean(x, axes=[0])),
        lambda n, x: n.MatMul(x, n.Transpose(x)),
        lambda n, x: n.Add(x, n.normal(3, 4)),
        lambda n, x: n.Slice(x, [-1], [-9], [0], [-1]),
        lambda n, x: n.Reshape(x, [2, 6]),
    ],
)
def test_an_axis_along_which_samples_mix_is_no_batch(net, mix):
    model = net.quantize(mix(net, net.input([3, 4])))
    assert model.inputs[0].batch_axis is None
    assert net.sqnr(model) > 33
