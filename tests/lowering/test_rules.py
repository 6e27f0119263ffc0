"""Each operator against ONNX Runtime. In 16 bits a wrong rule cannot hide in the noise."""

import numpy as np
import pytest

from intone import Session
from intone.ir import ops

from support.networks import assert_same_bits, values_of

WIDE = {"weight_bits": 16, "activation_bits": 16}


def batch_norm(n, x, channels=6):
    gain = np.r_[-1.5, 0, n.normal(channels - 2)]
    return n.BatchNormalization(
        x, gain, n.normal(channels), n.normal(channels), n.rng.uniform(0.2, 2, channels)
    )


def pool(op, **attributes):
    return lambda n, x: getattr(n, op)(
        n.Sub(x, 3.0), **{"kernel_shape": [3, 2], "strides": [2, 2]} | attributes
    )


def transposed(outputs, *kernel, **attributes):
    count = outputs * attributes.get("group", 1)
    return lambda n, x: n.ConvTranspose(x, n.weights(6, outputs, *kernel), n.normal(count), **attributes)


def flat(n, x):
    return n.Reshape(x, [0, -1])


# Each takes the net and a tensor of the shape [1, 6, 8, 7].
CASES = {
    "conv": lambda n, x: n.conv(x, 6, 5),
    "conv strided": lambda n, x: n.conv(x, 6, 5, strides=[2, 3], pads=[0, 1, 2, 0]),
    "conv dilated": lambda n, x: n.conv(x, 6, 5, dilations=[2, 3], pads=[2, 3, 2, 3]),
    "conv grouped": lambda n, x: n.conv(x, 6, 9, group=3),
    "conv depthwise": lambda n, x: n.conv(x, 6, 6, 5, group=6),
    "conv depthwise twice": lambda n, x: n.conv(x, 6, 12, group=6),
    "conv same upper": lambda n, x: n.Conv(x, n.weights(4, 6, 2, 4), auto_pad="SAME_UPPER", strides=[1, 2]),
    "conv same lower": lambda n, x: n.Conv(x, n.weights(4, 6, 2, 4), auto_pad="SAME_LOWER", strides=[1, 2]),
    "conv 1-D": lambda n, x: n.Conv(n.Reshape(x, [1, 6, 56]), n.weights(4, 6, 5), pads=[2, 1], strides=[3]),
    "conv 3-D": lambda n, x: n.Conv(n.Reshape(x, [1, 6, 2, 4, 7]), n.weights(4, 6, 2, 3, 3), pads=[1] * 6),
    "conv after a shift": lambda n, x: n.conv(n.Add(n.Mul(x, 0.3), n.normal(6, 1, 1) * 4), 6, 5),
    "conv after a pad": lambda n, x: n.conv(n.Pad(x, [0, 0, 1, 0, 0, 0, 2, 3]), 6, 5),
    "conv, batch norm": lambda n, x: n.Relu(batch_norm(n, n.conv(x, 6, 6))),
    "batch norm, conv": lambda n, x: n.conv(n.Relu(batch_norm(n, n.Relu(x))), 6, 5),
    "batch norm, max pool": lambda n, x: n.MaxPool(batch_norm(n, n.Relu(x)), kernel_shape=[2, 2]),
    "gemm": lambda n, x: n.Gemm(flat(n, x), n.weights(9, 336), n.normal(9), transB=1, alpha=0.5, beta=-2.0),
    "gemm transposed": lambda n, x: n.Gemm(n.Reshape(x, [48, 7]), n.normal(48, 3), n.normal(7, 3), transA=1),
    "matmul": lambda n, x: n.MatMul(x, n.normal(7, 4)),
    "matmul vector": lambda n, x: n.MatMul(x, n.normal(7)),
    "matmul left constant": lambda n, x: n.MatMul(n.normal(3, 8), x),
    "matmul stacked constant": lambda n, x: n.MatMul(x, n.normal(6, 7, 2)),
    "matmul of variables": lambda n, x: n.MatMul(x, n.Transpose(n.Relu(x), perm=[0, 1, 3, 2])),
    "clip": lambda n, x: n.Clip(x, -0.3, 0.77),
    "clip above": lambda n, x: n.Clip(x, "", 0.1),
    "add a map": lambda n, x: n.Add(x, n.normal(8, 7) * 50),
    "add along the width": lambda n, x: n.Add(x, n.normal(7)),
    "add, broadcasting": lambda n, x: n.Add(n.GlobalAveragePool(x), n.ReduceMax(x, axes=[1])),
    "add to a larger constant": lambda n, x: n.Add(n.GlobalAveragePool(x), n.normal(4, 1)),
    "sub": lambda n, x: n.Sub(x, n.conv(x, 6, 6)),
    "sub from a constant": lambda n, x: n.Sub(n.normal(6, 1, 1), x),
    "sum": lambda n, x: n.Sum(n.conv(x, 6, 6), x, n.conv(x, 6, 6, 1)),
    "mul": lambda n, x: n.Mul(x, n.conv(x, 6, 6)),
    "mul by itself": lambda n, x: n.Mul(x, x),
    "mul by a map": lambda n, x: n.Mul(n.Relu(x), n.normal(8, 7)),
    "mul by a gate": lambda n, x: n.Mul(x, n.Clip(n.conv(n.GlobalAveragePool(x), 6, 6, 1), 0.0, 1.0)),
    "div, neg": lambda n, x: n.Neg(n.Div(n.Relu(x), n.rng.uniform(1, 3, (6, 1, 1)))),
    "concat channels": lambda n, x: n.conv(n.Concat(n.Relu(n.conv(x, 6, 3)), x, axis=1), 9, 4),
    "concat rows": lambda n, x: n.Concat(n.conv(x, 6, 6), x, n.normal(1, 6, 2, 7), axis=-2),
    "pad": lambda n, x: n.Pad(n.Relu(x), [0, 1, 2, -1, 0, 2, 0, 1], 1.25),
    "pad with zeros": lambda n, x: n.Pad(x, [0, 1, 2, 0, 0, 2, 0, 1]),
    "pad reflect": lambda n, x: n.Pad(x, [0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"),
    "pad edge": lambda n, x: n.Pad(x, [0, 1, 2, 1, 0, 0, 1, 3], mode="edge"),
    "max pool": pool("MaxPool", pads=[1, 1, 1, 0]),
    "max pool ceil": pool("MaxPool", ceil_mode=1),
    "max pool dilated": pool("MaxPool", dilations=[2, 1]),
    "average pool": pool("AveragePool"),
    "average pool padded": pool("AveragePool", pads=[1, 1, 2, 1]),
    "average pool counting pads": pool("AveragePool", pads=[1, 1, 2, 1], count_include_pad=1),
    "average pool ceil": pool("AveragePool", ceil_mode=1),
    "average pool ceil counting pads": pool(
        "AveragePool", ceil_mode=1, pads=[1, 0, 1, 0], count_include_pad=1
    ),
    "pools far larger than their input": lambda n, x: n.Add(
        *(
            op(x, kernel_shape=[20_000] * 2, strides=[20_000] * 2, ceil_mode=1)
            for op in (n.AveragePool, n.MaxPool)
        )
    ),
    "average pool same": pool("AveragePool", auto_pad="SAME_UPPER"),
    "global pools": lambda n, x: n.Add(n.GlobalMaxPool(x), n.GlobalAveragePool(x)),
    "reduce mean": lambda n, x: n.ReduceMean(x, axes=[1, -1], keepdims=0),
    "reduce sum": lambda n, x: n.ReduceSum(x, [2]),
    "reduce min": lambda n, x: n.ReduceMin(x, axes=[1]),
    "softmax": lambda n, x: n.Softmax(x),
    "softmax over channels": lambda n, x: n.conv(n.Softmax(n.Mul(x, 3.0), axis=1), 6, 2),
    "reshape across channels": lambda n, x: n.MatMul(n.Reshape(x, [1, 4, 84]), n.normal(84, 3)),
    "shuffle": lambda n, x: n.conv(
        n.Reshape(n.Transpose(n.Reshape(x, [1, 2, 3, 8, 7]), perm=[0, 2, 1, 3, 4]), [1, 6, 8, 7]), 6, 4
    ),
    "squeeze": lambda n, x: n.Unsqueeze(n.Squeeze(n.GlobalMaxPool(x), [2, -1]), [0, 3]),
    "slice": lambda n, x: n.conv(n.Slice(x, [-1, 1], [-99, 99], [1, 3], [-2, 3]), 3, 2),
    "split": lambda n, x: n.Sub(*n.Split(x, axis=1, outputs=2)),
    "gather": lambda n, x: n.Gather(x, [[5, 0], [-2, 0]], axis=1),
    "expand": lambda n, x: n.Expand(n.GlobalMaxPool(x), [2, 1, 1, 3, 1]),
    "depth and space": lambda n, x: n.DepthToSpace(
        n.SpaceToDepth(n.Slice(x, [1], [7], [3]), blocksize=2), blocksize=2, mode="CRD"
    ),
    "shape arithmetic": lambda n, x: n.Reshape(x, n.Concat(n.Slice(n.Shape(x), [0], [2]), [-1], axis=0)),
    "conv transposed": transposed(5, 3, 3),
    "conv transposed, strided": transposed(5, 2, 2, strides=[2, 2]),
    "conv transposed, padded": transposed(2, 4, 3, strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2]),
    "conv transposed, dilated": transposed(2, 3, 2, strides=[2, 3], dilations=[4, 2]),
    "conv transposed, grouped": transposed(2, 3, 1, strides=[2, 3], group=3),
    "conv transposed, same upper": transposed(2, 3, 4, strides=[2, 3], auto_pad="SAME_UPPER"),
    "conv transposed, same lower": transposed(2, 3, 4, strides=[2, 3], auto_pad="SAME_LOWER"),
    "conv transposed to a shape": transposed(2, 3, 3, strides=[2, 2], output_shape=[16, 14]),
    "conv transposed 1-D": lambda n, x: transposed(3, 8, strides=[4], pads=[2, 2])(
        n, n.Reshape(x, [1, 6, 56])
    ),
    "conv transposed 3-D": lambda n, x: transposed(1, 2, 3, 2, strides=[2] * 3, group=2)(
        n, n.Reshape(x, [1, 6, 2, 4, 7])
    ),
    "conv transposed, batch norm": lambda n, x: n.conv(
        n.Relu(batch_norm(n, transposed(6, 2, 2, strides=[2, 2])(n, x))), 6, 3
    ),
    "resize nearest": lambda n, x: n.conv(n.Resize(x, "", [1.0, 1, 2, 1.5]), 6, 2),
    "resize linear": lambda n, x: n.Resize(x, "", [1.0, 1, 2, 1.3], mode="linear"),
    "resize cubic": lambda n, x: n.Resize(x, "", "", [1, 6, 5, 11], mode="cubic"),
    "tile": lambda n, x: n.Tile(x, [1, 2, 1, 3]),
    "prelu": lambda n, x: n.PRelu(x, n.normal(6, 1, 1)),
    "max": lambda n, x: n.Max(n.normal(7), x, n.conv(x, 6, 6)),
    "min": lambda n, x: n.Min(x, n.GlobalAveragePool(x), -0.1),
    "mean": lambda n, x: n.Mean(x, n.Relu(x), n.normal(7)),
    "div": lambda n, x: n.Div(x, n.Add(n.Abs(n.conv(x, 6, 6)), 0.5)),
    "div by negatives": lambda n, x: n.Div(x, n.Sub(-0.5, n.GlobalMaxPool(n.Relu(x)))),
    "reciprocal": lambda n, x: n.Reciprocal(n.Add(n.Relu(x), 1.0)),
    "log": lambda n, x: n.Log(n.Add(n.Mul(x, x), 0.5)),
    "sqrt": lambda n, x: n.Sqrt(n.Add(n.Pow(x, 2.0), n.Pow(n.conv(x, 6, 6), 2.0))),
    "pow": lambda n, x: n.Pow(n.Abs(x), 1.7),
    "pow, odd": lambda n, x: n.Pow(n.Sub(x, 7.0), -3.0),
    "pow of a constant": lambda n, x: n.Pow(1.5, x),
    "pow of variables": lambda n, x: n.Pow(n.Add(n.Abs(x), 1.0), n.Sigmoid(x)),
    "exp": lambda n, x: n.Exp(n.Mul(x, 0.5)),
    "sin, cos": lambda n, x: n.Add(n.Sin(x), n.Cos(x)),
    "log softmax": lambda n, x: n.LogSoftmax(x, axis=1),
    "softmax spelled out": lambda n, x: n.Div(e := n.Exp(n.Mul(x, 0.5)), n.ReduceSum(e, [1])),
    "instance norm": lambda n, x: n.InstanceNormalization(x, n.normal(6), n.normal(6)),
    "local response": lambda n, x: n.LRN(x, size=3, alpha=0.5),
    "reduce l1": lambda n, x: n.ReduceL1(x, axes=[1]),
    "reduce l2": lambda n, x: n.ReduceL2(x, axes=[2, 3]),
    "reduce log sum exp": lambda n, x: n.ReduceLogSumExp(x, axes=[1]),
    "reduce prod": lambda n, x: n.ReduceProd(n.Add(x, 5.0), axes=[3]),
    "running sum": lambda n, x: n.CumSum(x, 2),
    "gather elements": lambda n, x: n.GatherElements(x, n.rng.integers(-8, 8, (1, 5, 3, 7)), axis=2),
    "identities": lambda n, x: n.Identity(n.Dropout(n.Cast(x, to=1))),
}


@pytest.mark.parametrize("after_conv", [False, True], ids=["on the input", "on sums"])
@pytest.mark.parametrize("case", CASES)
def test_operator(net, case, after_conv):
    x = net.input([1, 6, 8, 7])
    y = CASES[case](net, net.conv(x, 6, 6) if after_conv else x)
    assert net.sqnr(net.quantize(y, samples=net.samples(6), **WIDE)) > 62
    assert net.sqnr(net.quantize(y, samples=net.samples(12))) > 27
    assert net.sqnr(net.quantize(y, samples=net.samples(6), requantize="shift", **WIDE)) > 56


def test_all_of_them_natively(net):
    x = net.conv(net.input([1, 6, 8, 7]), 6, 6)
    assert_same_bits(
        net.quantize(*(case(net, x) for case in CASES.values()), samples=net.samples(2)), net.samples(1)[0]
    )


def test_pixels_are_padded_with_real_zero_although_it_has_no_code(net):
    y = net.Conv(net.input([1, 3, 9, 9]), np.ones((2, 3, 5, 5)), pads=[2] * 4, strides=[2, 1])
    pixels = [
        {"x": (net.rng.integers(256, size=(1, 3, 9, 9)) / 127.5 - 1).astype(np.float32)} for _ in range(20)
    ]
    model = net.quantize(y, samples=pixels)
    assert model.inputs[0].encoding.zero_point == pytest.approx(127.5)
    assert net.sqnr(model, backend="native") > 75


def test_tiny_weights_leave_a_large_bias_whole(net):
    y = net.Relu(net.Conv(net.input([1, 4, 3, 3]), net.normal(3, 4, 1, 1) * 1e-7, np.full(3, 5.0)))
    model = net.quantize(y, net.Conv(y, np.eye(3)[..., None, None]))
    for output in Session(model, backend="reference").run(net.samples(1)[0]).values():
        np.testing.assert_allclose(output, 5, rtol=1e-3)
    assert all(value.range.fits("int32") for value in model.program.values)


@pytest.mark.parametrize(
    "options", [{}, {"requantize": "shift"}, {"weight_scheme": "affine", "granularity": 2}, WIDE]
)
@pytest.mark.parametrize("zero", ["channel", "weights", "activation", "samples"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_zeros_cause_no_trouble(net, zero, options):
    weights = net.weights(4, 4, 3, 3) * {"channel": [[[[1]]], [[[0]]]] * 2, "weights": 0}.get(zero, 1)
    x = net.input([1, 4, 5, 5])
    hidden = net.Relu(net.Conv(x, weights, np.full(4, -99.0 if zero == "activation" else 0.0), pads=[1] * 4))
    samples = [{"x": np.zeros((1, 4, 5, 5), np.float32)}] if zero == "samples" else None
    assert net.sqnr(net.quantize(net.Add(net.conv(hidden, 4, 4), hidden), samples=samples, **options)) > 27


def test_softmax_keeps_the_weight_of_a_long_flat_tail(net):
    logits = np.r_[7, np.zeros(511)].astype(np.float32)[None]
    model = net.quantize(y := net.Softmax(net.input([1, 512])), samples=[{"x": logits}])
    assert Session(model).run(logits)[y][0, 0] == pytest.approx(np.exp(7) / (np.exp(7) + 511), abs=1e-3)


def test_scores_survive_beside_coordinates(net):
    x = net.input([1, 4, 6, 6])
    boxes, scores = (
        net.Mul(net.Clip(net.conv(x, 4, 4), 0.0, 1.0), 640.0),
        net.Clip(net.conv(x, 4, 2), 0.0, 1.0),
    )
    model = net.quantize(y := net.Concat(boxes, scores, axis=1))
    feed = net.calibration[0]
    np.testing.assert_allclose(
        Session(model, backend="reference").run(feed)[y][:, 4:], net.run(feed)[y][:, 4:], atol=0.05
    )


def test_a_skip_connection_joins_the_accumulator(net):
    x = net.Relu(net.conv(net.input([1, 4, 6, 6]), 4, 8))
    (add,) = values_of(net.quantize(net.conv(net.Relu(net.Add(net.conv(x, 8, 8), x)), 8, 2)), ops.Add)
    assert sorted(source.op.name for source in add.inputs) == ["conv", "requantize"]
