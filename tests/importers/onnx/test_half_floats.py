"""Models in float16 and bfloat16."""

import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import intone
from intone.importers.onnx.model import read_model
from intone.importers.onnx.runtime import float_session

from support.machines import run
from support.networks import products, residual_network
from support.transformers import encoder, mean, sentences

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


@pytest.mark.parametrize("keep_io_types", [False, True])
@pytest.mark.parametrize("build", [residual_network, encoder])
def test_what_the_converter_writes(net, build, keep_io_types, caplog):
    y = build(net)
    samples = sentences([3, 9, 16, 12, 5, 16, 1, 7] * 3) if build is encoder else net.samples()
    plain = net.quantize(y, samples=samples)
    onnx.save(convert_float_to_float16(onnx.load(net.path), keep_io_types=keep_io_types), net.path)
    if build is residual_network and not keep_io_types:
        samples = [{"x": sample["x"].astype(np.float16)} for sample in samples]
    model = intone.quantize(net.path, samples)
    assert net.sqnr(model, samples, backend="native") > 30
    assert [x.inputs[0].dtype for x in products(model)] == [x.inputs[0].dtype for x in products(plain)]
    assert "own float result" not in caplog.text


def test_a_normalisation_whose_epsilon_was_rounded_to_zero(net):
    net.dtype, net.opset = np.dtype(np.float16), 14
    x = net.input(["batch", 4, 16])

    def program(epsilon):
        deviation = net.Sqrt(net.Add(mean(net, net.Pow(x, 2.0)), epsilon))
        return {value.op.name for value in net.quantize(net.Div(x, deviation)).program.values}

    assert program(1e-12) == program(1e-6)


def test_bfloat16_inside_is_checked_against_the_widened_file(net, caplog):
    x, weights = net.input(["batch", 8]), net.normal(8, 4).astype(BFLOAT16)
    offsets = net.Constant(value=onnx.numpy_helper.from_array(bias := net.normal(4).astype(BFLOAT16)))
    y = net.Tanh(net.Add(net.MatMul(net.Cast(x, to=TensorProto.BFLOAT16), weights), offsets))
    model = net.quantize(y := net.Cast(y, to=1), weight_bits=16, activation_bits=16)
    feed = net.calibration[0]
    want = np.tanh(feed["x"] @ weights.astype("f4") + bias.astype("f4"))
    np.testing.assert_allclose(intone.Session(model, backend="reference").run(feed)[y], want, atol=2e-3)
    np.testing.assert_allclose(read_model(net.path).session(1).run(None, feed)[0], want, atol=1e-5)
    assert "own float result" not in caplog.text


def test_float16_that_onnx_runtime_cannot_load_is_widened(net):
    """Converters leave such files: a Cast to float32 that they missed meets a float16 constant."""
    net.dtype = np.dtype(np.float16)
    source = read_model(net.save(net.Add(net.Cast(net.input([1, 4]), to=1), [0.5])))
    with pytest.raises(intone.IntoneError):
        float_session(net.path, "the file", 1)
    x = np.arange(4, dtype=np.float16)[None]
    np.testing.assert_array_equal(source.session(1).run(None, {"x": x})[0], x + 0.5)
    assert source.model.graph.inputs[0].dtype == TensorProto.FLOAT16


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_bfloat16_goes_in_and_comes_out(net, backend, tmp_path):
    net.dtype, weights = BFLOAT16, net.normal(8, 4).astype(BFLOAT16)
    y = net.MatMul(net.input(["batch", "tokens", 8]), weights)
    samples = [{"x": net.normal(1, n, 8).astype(BFLOAT16)} for n in range(1, 13)]
    net.quantize(y, samples=samples, weight_bits=16, activation_bits=16).save(tmp_path / "m.intone")
    got = intone.Session(intone.load(tmp_path / "m.intone"), backend=backend).run(samples[5])[y]
    want = samples[5]["x"].astype("f4") @ weights.astype("f4")
    assert got.dtype == BFLOAT16
    np.testing.assert_allclose(got.astype("f4"), want, rtol=2**-8, atol=2e-3)


def test_bfloat16_comes_out_in_a_process_that_has_not_met_it(net, tmp_path):
    net.dtype = BFLOAT16
    y = net.MatMul(net.input([1, 8]), net.normal(8, 4).astype(BFLOAT16))
    net.quantize(y, samples=[{"x": net.normal(1, 8).astype(BFLOAT16)}]).save(tmp_path / "m.intone")
    session = "intone.Session(intone.load('m.intone'), backend='reference')"
    script = f"import intone; print({session}.run([[0.5] * 8])[{y!r}].dtype)"
    assert run(sys.executable, "-c", script, cwd=tmp_path) == "bfloat16\n"
