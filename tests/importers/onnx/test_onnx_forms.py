"""ONNX's quantized forms, and what ONNX Runtime's quantizer adds."""

import logging

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import intone
from intone import IntoneError
from intone.ir import ops

from support.imports import as_written, imported, operators, run
from support.networks import assert_same_bits, products, values_of

INT4, UINT4 = (
    onnx.helper.tensor_dtype_to_np_dtype(t) for t in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)
)


def qdq(net, x, scale, zero_point, **attributes):
    return net.DequantizeLinear(
        net.QuantizeLinear(x, scale, zero_point, **attributes), scale, zero_point, **attributes
    )


def codes(net, *shape, dtype=np.int8, limit=127):
    return net.rng.integers(-limit if dtype != np.uint8 else 0, limit + 1, shape).astype(dtype)


def reference(net, x):
    return ReferenceEvaluator(str(net.path)).run(None, {"x": x})[0]


def assert_within_ties(got, want, step):
    """A code can differ by one only where float32 cannot tell a value from a tie."""
    differences = np.abs(got.astype(float) - want) / step
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert differences.max() < 1.001
    assert (differences > 0.01).mean() < 0.005


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, INT4, UINT4], ids=str)
@pytest.mark.parametrize("form", ["tensor", "axis", "blocks"])
@pytest.mark.parametrize("first", [True, False])
def test_ties_go_to_even_before_the_zero_point(net, dtype, form, first):
    net.opset = 21
    shape, attributes = {"tensor": ((), {}), "axis": ((10,), {}), "blocks": ((1, 3, 50), {"block_size": 4})}[
        form
    ]
    x = net.input([1, 10, 50])
    x = x if first else qdq(net, x, 2.0**-6, np.int16(0))
    scale, zero_point = 2.0 ** net.rng.integers(-3, 0, shape), net.rng.integers(0, 6, shape).astype(dtype)
    y = net.QuantizeLinear(x, scale, zero_point, **attributes)
    model = imported(net, net.DequantizeLinear(y, scale, zero_point, **attributes))
    given = (
        net.rng.integers(-(2 ** np.arange(4, 14)[:, None]), 2 ** np.arange(4, 14)[:, None], (1, 10, 50)) / 16
    ).astype("f4")
    np.testing.assert_array_equal(run(model, given), reference(net, given))


def test_a_network_keeps_its_codes_and_needs_no_samples(net):
    net.opset = 21
    weights, scales = codes(net, 8, 3, 3, 3), net.rng.uniform(0.002, 0.01, 8)
    x = qdq(net, net.Sub(net.Mul(net.input(["batch", 3, 9, 9]), 2.0), 0.25), 0.03, np.uint8(120))
    bias = net.DequantizeLinear(codes(net, 8, dtype=np.int32, limit=999), scales * 0.03, axis=0)
    y = net.Conv(x, net.DequantizeLinear(weights, scales, axis=0), bias, pads=[1] * 4)
    y = net.QuantizeLinear(net.Relu(y), 0.05, np.int8(-101))
    y = net.Reshape(net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), [-1, 128])
    y = net.Sigmoid(net.DequantizeLinear(y, 0.05, np.int8(-51)))
    model = imported(net, y := net.Add(net.Mul(qdq(net, y, 1 / 256, np.int8(-128)), 3.0), 0.7))
    given = net.normal(20, 3, 9, 9).astype("f4")
    assert_within_ties(run(model, given), as_written(net.path, {"x": given}), 3 / 256)
    np.testing.assert_array_equal(products(model)[0].inputs[1].op.data, weights.transpose(0, 2, 3, 1))
    assert not operators(model) & {"mul", "add"}
    assert model.inputs[0].encoding.scale == pytest.approx(0.015)
    assert model.outputs[0].encoding.scale == pytest.approx(3 / 256)
    assert_same_bits(model, given, (None, "portable"))


@pytest.mark.parametrize(
    ("shape", "attributes", "kernels"),
    [((12,), {"axis": 1}, 1), ((3, 12), {"axis": 0, "block_size": 16}, 3), ((40,), {"axis": 0}, 1)],
)
def test_scales_of_weights_along_any_axis(net, shape, attributes, kernels):
    net.opset = 21
    scale, zero_point = net.rng.uniform(0.01, 0.1, shape), net.rng.integers(-2, 3, shape).astype(INT4)
    weights = net.DequantizeLinear(codes(net, 40, 12, limit=7).astype(INT4), scale, zero_point, **attributes)
    model = imported(net, net.MatMul(qdq(net, net.input([5, 40]), 0.02, np.int8(3)), weights))
    given = net.normal(5, 40).astype("f4")
    np.testing.assert_allclose(run(model, given), reference(net, given), atol=3e-5)
    assert len(products(model)) == kernels


def test_weights_keep_their_codes_through_movement(net):
    weights = codes(net, 12, 6)
    moved = net.Split(net.Transpose(net.DequantizeLinear(weights, 0.01)), outputs=2, axis=1)[1]
    model = imported(
        net, net.MatMul(qdq(net, net.input([1, 6]), 0.02, np.int8(0)), net.Concat(moved, moved, axis=1))
    )
    np.testing.assert_array_equal(products(model)[0].inputs[1].op.data, np.tile(weights[6:].T, 2))


def test_parts_of_a_concat_keep_their_scales(net):
    x = net.input([1, 8, 4, 4])
    parts = (qdq(net, x, 0.25, np.int8(0)), qdq(net, net.input([1, 8, 4, 4], "z"), 0.003, np.uint8(7)))
    y = net.SpaceToDepth(net.Pad(net.Concat(*parts, axis=1), [0, 0, 1, 1] * 2), blocksize=2)
    model = imported(net, net.Conv(y, net.DequantizeLinear(codes(net, 4, 64, 3, 3), 0.01), pads=[1] * 4))
    feed = net.samples(1)[0]
    np.testing.assert_allclose(run(model, feed), as_written(net.path, feed), atol=1e-4)
    assert all(product.inputs[1].dtype == np.int8 for product in products(model))


@pytest.mark.parametrize("op", ["QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"])
def test_operators_on_codes(net, op):
    shape, weights = ([2, 4, 7, 7], codes(net, 6, 4, 3, 3)) if "Conv" in op else ([9, 30], codes(net, 30, 6))
    x, attributes = net.input(shape, dtype="uint8"), {"pads": [1] * 4} if "Conv" in op else {}
    if op.endswith("Integer"):
        y, dtype = getattr(net, op)(x, weights, np.uint8(77), np.int8(-3), **attributes), "int32"
    else:
        own = (weights, net.rng.uniform(0.001, 0.003, 6), np.zeros(6, np.int8))
        bias = [codes(net, 6, dtype=np.int32, limit=9999)] * ("Conv" in op)
        y, dtype = (
            getattr(net, op)(x, 0.1, np.uint8(77), *own, 0.13, np.uint8(131), *bias, **attributes),
            "uint8",
        )
    model, given = imported(net, y, dtype), codes(net, *shape, dtype=np.uint8, limit=255)
    for backend in ("reference", "native"):
        assert_within_ties(run(model, given, backend), reference(net, given), 1 if dtype == "uint8" else 1e-3)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QOperator, quantization.QuantFormat.QDQ], ids=str)
def test_what_onnx_runtimes_quantizer_writes(net, form, caplog):
    caplog.set_level(logging.ERROR)
    x = net.LeakyRelu(net.conv(net.input(["batch", 3, 9, 9]), 3, 8))
    x = net.Add(net.Mul(net.Sigmoid(net.conv(x, 8, 8)), x), x)
    x = net.Concat(net.AveragePool(x, kernel_shape=[3, 3]), net.MaxPool(x, kernel_shape=[3, 3]), axis=1)
    x = net.GlobalAveragePool(x)  # odd counts, so that no average is a tie
    x = net.Reshape(x, net.Concat(net.Slice(net.Shape(x), [0], [1]), [-1], axis=0))
    y = net.Softmax(net.Gemm(x, net.normal(5, 16), net.normal(5), transB=1))
    samples, path = net.samples(40), net.path.with_name("int8.onnx")
    reader = type("Reader", (), {"get_next": lambda _, rest=iter(samples): next(rest, None)})()  # noqa: B008
    types = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    quantization.quantize_static(net.save(y), path, reader, form, **types)
    written = {node.op_type for node in onnx.load(path).graph.node}
    kin = {"QGemm", *(f"QLinear{op}" for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Concat", "Softmax"))}
    assert form == quantization.QuantFormat.QDQ or written >= kin | {"QLinearGlobalAveragePool"}
    given = np.concatenate([sample["x"] for sample in samples])
    differences = np.abs(run(intone.quantize(path), given) - as_written(path, {"x": given})) * 255
    assert differences.max() < 2.1
    assert (differences > 0.01).mean() < 0.05


def test_a_partly_quantized_model_takes_samples_for_the_rest(net):
    weights = codes(net, 8, 6)
    hidden = net.Relu(net.MatMul(net.input(["batch", 8]), net.DequantizeLinear(weights, 0.01)))
    free = net.Relu(net.MatMul(qdq(net, hidden, 2.0**-12, np.uint16(0)), net.normal(6, 6)))
    y = net.MatMul(free, net.normal(6, 3))
    net.opset = 21
    with pytest.raises(IntoneError, match=f'only partly quantized.*"x", "{free}".*--data'):
        imported(net, y)
    model = net.quantize(y)
    assert net.sqnr(model) > 35
    np.testing.assert_array_equal(products(model)[0].inputs[1].op.data, weights)


def test_an_open_size_needs_shapes_or_samples(net):
    y = qdq(net, net.input(["batch", "tokens", 4]), 0.1, np.int8(0))
    with pytest.raises(IntoneError, match=r'size of input "x" open.*option shapes'):
        imported(net, y)
    given = net.normal(2, 5, 4).astype("f4")
    model = imported(net, y, shapes={"x": ("batch", "tokens<=9", 4)})
    np.testing.assert_array_equal(run(model, given), as_written(net.path, {"x": given}))


def test_a_sum_at_a_far_finer_scale_saturates(net):
    a, b = (net.DequantizeLinear(net.input([1, 3], name, "int8"), 1.0) for name in "ab")
    model = imported(net, net.QuantizeLinear(net.Add(a, b), 2.0**-21, np.int8(0)), "int8")
    assert run(model, {"a": [[0, 1, -1]], "b": [[0, 0, 0]]}).tolist() == [[0, 127, -128]]


def test_a_bias_has_its_own_scale(net):
    x, weights = (
        net.DequantizeLinear(net.input([1, 1, 1, 1], dtype="int8"), 0.1),
        np.ones((1, 1, 1, 1), np.int8),
    )
    y = net.Conv(x, net.DequantizeLinear(weights, 0.1), net.DequantizeLinear(np.array([100], np.int32), 0.5))
    assert run(imported(net, y), np.full((1, 1, 1, 1), 100)).item() == pytest.approx(51)


def test_negative_scales(net):
    x = net.DequantizeLinear(net.input([1, 2, 4, 4], dtype="int8"), -0.5, np.int8(3))
    model = imported(net, qdq(net, net.MaxPool(x, kernel_shape=[2, 2]), -0.75, np.int8(1)))
    given = codes(net, 1, 2, 4, 4)
    np.testing.assert_array_equal(run(model, given), as_written(net.path, {"x": given}))


@pytest.mark.parametrize("codes_first", [False, True])
def test_a_quantized_embedding(net, codes_first):
    table, ids = codes(net, 11, 4), net.input([1, 11], dtype="int64")
    y = (
        net.DequantizeLinear(net.Gather(table, ids), 0.3)
        if codes_first
        else net.Gather(net.DequantizeLinear(table, 0.3), ids)
    )
    model = imported(net, y)
    np.testing.assert_array_equal(values_of(model, ops.Gather)[0].inputs[0].op.data, table)
    np.testing.assert_array_equal(run(model, np.arange(11)[None]), table[None] * np.float32(0.3))


def test_codes_that_are_floats_are_refused(net):
    net.opset, zero = 21, np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN))
    net.initializers.append(onnx.numpy_helper.from_array(zero, "zero"))
    with pytest.raises(IntoneError, match=r"codes are .*float.*not integers"):
        imported(net, qdq(net, net.input([1, 4]), 0.1, "zero"))


@pytest.mark.parametrize("constant", [-1e4, np.finfo(np.float32).min])
def test_a_quantized_mask_needs_no_samples(net, constant):
    net.opset, scale = 21, -constant / 255
    hidden = net.Mul(net.Sub(1.0, net.Cast(net.input([1, 6], "mask", "int64"), to=1)), float(constant))
    logits = net.Add(
        qdq(net, net.input([1, 6]), 1.0, np.int8(0)), qdq(net, hidden, float(scale), np.uint8(255))
    )
    model = imported(net, net.Softmax(qdq(net, logits, float(scale), np.uint8(255))))
    feed = {"x": np.array([[0, -99, 5, 0, 9, 1]], np.float32), "mask": np.array([[1, 1, 1, 0, 0, 1]])}
    np.testing.assert_allclose(run(model, feed), as_written(net.path, feed), atol=1e-6)


def test_a_quantized_normalisation_and_its_ties_come_out_as_in_float32(net):
    """A variance may be 0, which makes the proven quotient huge. And 1 is an odd number of half steps."""
    x = qdq(net, net.input([1, 200, 16]), 0.03, np.uint8(128))
    deviation = net.Sub(x, net.ReduceMean(x, axes=[2]))
    variance = qdq(net, net.ReduceMean(net.Pow(deviation, 2.0), axes=[2]), 0.013, np.uint8(0))
    root = net.Sqrt(qdq(net, net.Add(variance, 1e-12), 0.013, np.uint8(0)))
    gate = qdq(net, net.Erf(qdq(net, net.Div(deviation, root), 0.031, np.uint8(128))), 2 / 255, np.uint8(127))
    model, x = imported(net, qdq(net, net.Add(gate, 1.0), 2 / 255, np.uint8(0))), net.samples(1)[0]
    assert (np.abs(run(model, x) - as_written(net.path, x)) > 1e-4).sum() <= 1


def test_replacing_infinities_changes_nothing(net):
    """As PyTorch writes nan_to_num."""
    x = net.input(["batch", 6])
    y = net.Where(net.And(net.IsInf(x), net.Greater(x, 0.0)), np.finfo(np.float32).max, x)
    assert net.sqnr(net.quantize(y)) > 35
