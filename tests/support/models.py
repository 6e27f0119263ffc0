"""One small model of each kind, made once."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from intone.codegen import TARGETS, emit
from intone.ir import Value, interpret, ops

from support.networks import Net, residual_network
from support.programs import as_model, model_of, requantize, variable, window
from support.random_programs import random_program
from support.transformers import encoder, sentences


def _quantized(build, **options):
    with tempfile.TemporaryDirectory() as folder:
        net = Net(Path(folder, "model.onnx"))
        return net.quantize(build(net), **options)


def _layers():
    """Weights of every width up to a byte and beyond, with the extremes, against each type of codes."""
    rng, results = np.random.default_rng(0), []
    narrow = requantize(shift=6, zero_point=100, y_min=0, y_max=255)
    for bits, (low, high) in zip(
        (1, 2, 3, 4, 5, 7, 8, 12), [(0, 255), (-128, 127), (-900, 900)] * 3, strict=False
    ):

        def weights(*shape, half=1 << bits >> 1):
            return ops.constant(
                rng.choice([-half, -half, half - 1, *range(-half, half, half // 4 + 1)], shape)
            )

        x = variable(f"x{bits}", [1, 4, 3, 5], low, high)
        y = Value(narrow, Value(ops.Conv(window([3, 3], pad=1), np.array([7])), x, weights(7, 3, 3, 5)))
        results.append(Value(ops.Conv(window([2, 2]), np.array([0]), 7), y, weights(7, 2, 2, 1)))
    return model_of(*results)


def _binary():
    """Products of one and two bits, with thresholds and a pool between them."""
    rng = np.random.default_rng(0)

    def layer(x, outputs, weights, levels):
        kernel = ops.constant(rng.choice(weights, (outputs, 3, 3, x.shape[-1])))
        sums = Value(ops.Conv(window([3, 3], pad=1), np.array([0])), x, kernel)
        typical = interpret(model_of(sums).program, {"x": rng.integers(0, 256, (1, 6, 6, 3))})["y0"]
        limits = np.quantile(typical, np.arange(1, levels) / levels, (0, 1, 2), keepdims=True).astype(int)
        return sums, Value(ops.Threshold(limits, np.array([0]), np.array([1])), sums)

    _, x = layer(variable("x", [1, 6, 6, 3]), 16, [-1, 1], 2)
    first, x = layer(x, 40, [-1, 1], 3)
    second, x = layer(Value(ops.Pool("max", window([2, 2], 2), np.array([0])), x), 24, [-1, 0, 1], 4)
    model = model_of(first, second, layer(x, 7, [-2, -1, 0, 1], 2)[0])
    assert sum("popcount" in step.kind for step in emit(model.program, TARGETS["portable"]).calls) == 3
    return model


STEPS = {"x": ("steps<=16", "batch", 5)}


def lstm(net):
    weights = net.normal(2, 24, 5) / 2, net.normal(2, 24, 6) / 4, net.normal(2, 48) / 2
    return net.LSTM(
        net.input(["steps", "batch", 5]), *weights, hidden_size=6, direction="bidirectional", outputs=3
    )[0]


def frames():
    return [
        {"x": np.random.default_rng(steps).normal(size=(steps, 1, 5)).astype("f4")} for steps in range(3, 15)
    ]


def _picture():
    """Down and up again, at any even size."""

    def build(net):
        first = net.Relu(net.conv(net.input([1, 3, "height", "width"]), 3, 8))
        net.shapes["x"] = [1, 3, 16, 20]
        small = net.AveragePool(first, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        small = net.InstanceNormalization(
            net.conv(small, 8, 8, group=8), np.ones(8), np.zeros(8), epsilon=0.01
        )
        large = net.Resize(small, "", [1.0, 1, 2, 2], mode="linear")
        return net.conv(net.Concat(first, large, axis=1), 16, 2)

    return _quantized(build, shapes={"x": (1, 3, "height<=64", "width<=64")})


def _signed():
    """Signed bytes, rescaled as in TFLite: by the upper half of a product, and then by a shift."""
    rng, results = np.random.default_rng(0), []
    for count, ties, stride in (16, "away", 1), (7, "up", 2), (20, "even", 1):

        def rescaled(sums, count=count, ties=ties):
            origin, multiplier, left, right = (
                rng.integers(*ends, (1, 1, 1, count))
                for ends in ((-9000, 9000), (2**30, 2**31), (0, 2), (7, 11))
            )
            right[..., 0] = 0
            high = requantize(origin=origin, multiplier=multiplier, shift=31 - left)
            low = requantize(shift=right, zero_point=-3, y_min=-128, y_max=127, ties=ties)
            return Value(low, Value(high, sums))

        def conv(x, shape, groups=1, stride=stride):
            weights = ops.constant(rng.integers(-127, 128, shape))
            return Value(ops.Conv(window(shape[1:3], stride, pad=1), np.array([-128]), groups), x, weights)

        y = rescaled(conv(variable(f"x{count}", [1, 7, 6, 3], -128, 127), (count, 3, 3, 3)))
        y = rescaled(conv(y, (count, 3, 3 + count % 2 * 2, 1), count))
        merged = requantize(
            origin=99, multiplier=1234567891, offset=2**30, shift=40, zero_point=128, y_min=0, y_max=255
        )
        codes = Value(merged, conv(y, (9, 1, 1, count)))
        results += [y, Value(ops.Lookup(rng.integers(-128, 128, 256)), codes)]
    return model_of(*results)


def _detector():
    boxes, scores = variable("boxes", [2, 30, 4], -9, 9), variable("scores", [2, 3, 30], -20, 20)
    limits = ((30, 5, 2**18), (4, -99, 0), (7, -20, 2**20))
    return model_of(*(Value(ops.Nms(*own), boxes, scores) for own in limits), Value(ops.TopK(9), scores))


KINDS = {
    "cnn": lambda: _quantized(residual_network),
    "transformer": lambda: _quantized(encoder, samples=sentences([3, 9, 16, 12, 5, 16])),
    "picture": _picture,
    "binary": _binary,
    "recurrent": lambda: _quantized(lstm, samples=frames(), shapes=STEPS),
    "detector": _detector,
    "layers": _layers,
    "signed": _signed,
    "random": lambda: as_model(random_program(7)),
}


@functools.cache
def small_model(kind):
    return KINDS[kind]()
