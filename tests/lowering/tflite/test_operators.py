"""Each operator of quantized .tflite files, bit for bit against TFLite Micro.

For a longer run: INTONE_TFLITE_SEEDS=0:200 pytest tests/lowering/tflite/test_operators.py
"""

import os

import numpy as np
import pytest

pytest.importorskip("tflite_micro")

import intone
from intone.ir import ops
from intone.lowering.tflite.layer import RULES

from support import tflite_models as steps
from support.tflite_models import STEPS, RandomModel, assert_same_bytes, random_operator

SEEDS = range(*map(int, os.environ.get("INTONE_TFLITE_SEEDS", "0:8").split(":")))
BOTH = pytest.mark.parametrize("dtype", ["int8", "int16"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def test_every_operator_has_a_step():
    assert STEPS.keys() == RULES.keys()


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in STEPS for dtype in STEPS[name][1]])
def test_an_operator(name, dtype, path):
    seen = set()
    for seed in SEEDS:
        for outputs in assert_same_bytes(*random_operator(name, dtype, seed), path):
            seen.update(outputs[0].ravel().tolist())
    assert len(seen) > (4 if name.startswith("ARG") else 30)  # not all saturated


def vision(m):
    x = steps.convolution(m, "CONV_2D", steps.pad(m, "PADV2", m.variable([1, 24, 20, 3])))
    x = steps.unary(m, "HARD_SWISH" if m.dtype == "int8" else "LEAKY_RELU", x)
    x = steps.binary(m, "ADD", x, steps.prelu(m, "PRELU", x))
    x = steps.binary(m, "MUL", x, steps.sigmoid(m, "LOGISTIC", x))
    x = steps.resize(m, "RESIZE_BILINEAR" if m.dtype == "int8" else "RESIZE_NEAREST_NEIGHBOR", x)
    pooled = steps.pool(m, "AVERAGE_POOL_2D", steps.convolution(m, "DEPTHWISE_CONV_2D", x))
    scores = steps.softmax(m, "SOFTMAX", steps.dense(m, "FULLY_CONNECTED", pooled))
    return [x, pooled, scores, steps.transposed_convolution(m, "TRANSPOSE_CONV")]


def sensor(m):
    x = steps.lstm(m, "UNIDIRECTIONAL_SEQUENCE_LSTM", m.variable([2, 6, 5]))
    y = steps.binary(m, "SQUARED_DIFFERENCE", steps.sigmoid(m, "TANH", x))
    return [x, steps.reduction(m, "MEAN", y), steps.batch_matmul(m, "BATCH_MATMUL")]


@BOTH
@pytest.mark.parametrize("network", [vision, sensor])
def test_a_network_in_generated_code(network, dtype, path):
    model = RandomModel(1, dtype)
    assert_same_bytes(model, network(model), path, backend="native", count=12)


@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_every_pair_of_bytes_in_a_sum(name, path):
    """Most sums take the short way in 32 bits. One whose ties go both ways cannot."""
    codes, short = np.arange(-128, 128, dtype=np.int8), []
    for seed in range(12):
        model = RandomModel(seed)
        a, b = model.variable([256, 1]), model.variable([1, 256])
        y, options = model.result([256, 256], model.reach(a) + model.reach(b)), model.activation()
        if seed == 0:
            options = {}
            for tensor, scale in zip(model.graph.tensors, (0.09, 0.25, 0.5), strict=True):
                tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [0]
        model.operator(name, [a, b], [y], f"{name.title()}Options", **options)
        model.samples = lambda count: [[codes[:, None], codes[None]]]
        assert_same_bytes(model, [y], path)
        values = intone.quantize(path).program.values
        short.append(sum(isinstance(value.op, ops.Requantize) for value in values) == 1)
    assert not short[0]
    assert sum(short) >= 8


@pytest.mark.parametrize(("activation", "roundings"), [("RELU", ["up"]), ("NONE", ["up", "away"])])
def test_a_relu_leaves_one_rounding(activation, roundings, path):
    """At a multiplier near 1/4, rounding once to nearest would differ in an eighth of the results."""
    model = RandomModel(0)
    x = model.variable([200, 2], scale=1.0, zero_point=3)
    weights = model.constant([[1, 2], [-1, 1]], "int8", scale=0.2345)
    y = model.tensor([200, 2], "int8", 1.0, -20)
    model.operator(
        "FULLY_CONNECTED",
        [x, weights, None],
        [y],
        "FullyConnectedOptions",
        fused_activation_function=activation,
    )
    assert_same_bytes(model, [y], path)
    values = intone.quantize(path).program.values
    assert [value.op.ties for value in values if isinstance(value.op, ops.Requantize)] == roundings


def test_a_dense_layer_takes_its_multiplier_in_float64(path):
    """Rounding the product of the two scales to float32 changes about one in a thousand of these results."""
    model = RandomModel(0, "int16")
    x = model.variable([20_000, 1], scale=0.0123, zero_point=0)
    weights, bias = (
        model.constant([[127]], "int8", scale=0.0077),
        model.constant([0], "int32", scale=0.0123 * 0.0077),
    )
    y = model.tensor([20_000, 1], "int16", 0.0124)
    assert_same_bytes(
        model, [model.operator("FULLY_CONNECTED", [x, weights, bias], [y], "FullyConnectedOptions")], path
    )


def test_a_softmax_of_many_equal_inputs_gives_the_least_code(path):
    model = RandomModel(0)
    y = steps.softmax(model, "SOFTMAX", model.variable([1, 5000]))
    model.graph.tensors[y].type, model.graph.tensors[y].quantization.zeroPoint = 9, [-128]
    session = intone.Session(intone.quantize(model.save(path, [y])), backend="reference")
    (result,) = session.run(np.zeros((1, 5000), np.int8)).values()
    assert (result == -128).all()
