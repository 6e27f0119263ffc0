"""What detectors and decoders are made of, beyond single operators."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import intone
from intone import IntoneError, Session
from intone.ir import ops

from support.networks import assert_same_bits, products, values_of

GAINS = np.logspace(-3, 0, 64).reshape(1, 64, 1, 1)


def test_a_transposed_convolution_has_a_scale_for_each_output_channel(net):
    y = net.ConvTranspose(net.input([1, 3, 5, 5]), net.normal(3, 64, 3, 3) * GAINS, strides=[2, 2])
    feed = net.samples(1)[0]
    model = net.quantize(y, samples=[feed, *net.samples()])
    want = net.run(feed)[y]
    errors = np.linalg.norm(Session(model).run(feed)[y] - want, axis=(2, 3)) / np.linalg.norm(
        want, axis=(2, 3)
    )
    assert errors.max() < 0.03


@pytest.mark.parametrize("group", [1, 3])
def test_an_imported_transposed_convolution_keeps_its_codes(net, group):
    scales = (GAINS.ravel() / 50).astype("f4")
    codes = net.rng.integers(-127, 128, (3, 64, 3, 3), np.int8)
    weights = net.DequantizeLinear(codes, scales, np.zeros(64, np.int8), axis=1)
    step, zero = np.float32(0.03), np.uint8(117)
    x = net.DequantizeLinear(net.QuantizeLinear(net.input([1, 3, 5, 5]), step, zero), step, zero)
    sums = net.ConvTranspose(x, weights, strides=[2, 2], pads=[1] * 4, group=group)
    steps, zeros = np.tile(scales * np.float32(np.pi), group), np.full(64 * group, 131, np.uint8)
    y = net.DequantizeLinear(net.QuantizeLinear(sums, steps, zeros), steps, zeros)
    model, feed = intone.quantize(net.save(y), None), net.samples(1)[0]
    (conv,) = products(model)
    assert set(ops.data_of(conv.inputs[1]).ravel()) == {0, *codes.ravel()}
    differences = np.abs(Session(model).run(feed)[y] - net.run(feed)[y]) / steps[:, None, None]
    assert differences.max() < 1.01
    assert (differences > 0.01).mean() < 1e-3  # where float32 rounds a sum across a tie


def test_a_decoder_moves_only_bytes_and_stays_channels_last(net):
    x = net.Relu(net.conv(net.input(["batch", 4, 6, 6]), 4, 8))
    up = net.ConvTranspose(x, net.weights(8, 8, 2, 2), strides=[2, 2])
    up = net.Relu(net.BatchNormalization(up, net.normal(8), net.normal(8), net.normal(8), np.ones(8)))
    model = net.quantize(net.conv(net.Concat(up, net.Resize(x, "", [1.0, 1, 2, 2]), axis=1), 16, 1))
    assert model.inputs[0].batch_axis == 0
    assert net.sqnr(model) > 30
    moves = values_of(model, ops.Transpose | ops.Gather | ops.Concat)
    assert [value.op.name for value in moves if value.shape[-1] > 1 and value.dtype.itemsize > 1] == [
        "transpose"
    ]
    assert sum(value.op.name == "transpose" for value in moves) == 3  # the input, the phases and the output


def test_a_detection_head_picks_boxes_and_gives_exact_classes(net):
    anchors, classes, count = 300, 80, 20
    distances = net.input(["batch", 4, anchors], "distances")
    boxes = net.Mul(net.Add(net.Exp(distances), net.rng.uniform(0, 70, (4, anchors))), 8.0)
    head = net.Concat(boxes, net.Sigmoid(net.input(["batch", classes, anchors], "logits")), axis=1)
    boxes, scores = net.Split(net.Transpose(head, perm=[0, 2, 1]), [4, classes], axis=-1, outputs=2)
    best, index = net.TopK(net.Flatten(scores), [count], outputs=2)
    rows = net.Tile(net.Unsqueeze(net.Div(index, classes), [-1]), [1, 1, 4])
    labels = net.Cast(net.Unsqueeze(net.Mod(index, classes), [-1]), to=TensorProto.FLOAT)
    y = net.Concat(net.GatherElements(boxes, rows, axis=1), net.Unsqueeze(best, [-1]), labels, axis=-1)
    samples = []
    for _ in range(8):
        logits = np.full(classes * anchors, -6, "f4")
        logits[net.rng.permutation(len(logits))[:40]] = np.linspace(-3, 3, 40)
        samples.append(
            {
                "distances": net.normal(1, 4, anchors).astype("f4") / 2,
                "logits": logits.reshape(1, classes, -1),
            }
        )
    model = net.quantize(y, samples=samples)
    feed = {name: np.concatenate([own[name] for own in samples]) for name in samples[0]}
    got, want = Session(model).run(feed)[y], net.run(feed)[y]
    np.testing.assert_array_equal(got[..., 5], want[..., 5])
    np.testing.assert_allclose(got[..., 4], want[..., 4], atol=1e-3)
    np.testing.assert_allclose(got[..., :4], want[..., :4], atol=0.1)
    assert_same_bits(model, feed)


@pytest.mark.parametrize("divisor", [3, 7, 80, 91])
def test_an_index_divided_as_a_float_stays_exact(net, divisor):
    n = net.Cast(net.input([1, 9000], dtype=np.int64), to=TensorProto.FLOAT)
    outputs, feed = (
        (net.Floor(net.Div(n, float(divisor))), net.Mod(n, float(divisor), fmod=1)),
        {"x": np.arange(9000)[None]},
    )
    got = Session(net.quantize(*outputs, samples=[feed]), backend="reference").run(feed)
    np.testing.assert_equal(list(got.values()), list(np.divmod(feed["x"], divisor)))


def test_any_valid_index_is_taken_whatever_the_samples_showed(net):
    y = net.Gather(net.input([1, 9]), net.input([2], "i", np.int64), axis=1)
    x = np.arange(9, dtype="f4")[None]
    session = Session(net.quantize(y, samples=[{"x": x, "i": np.array([0, 1])}]))
    np.testing.assert_allclose(session.run({"x": x, "i": np.array([8, -9])})[y], [[8, 0]], atol=0.05)


def branches(net, condition, x, depth):
    """Relu within `depth` Ifs, each of which asks about the shape of what the one before gave."""
    nodes = [helper.make_node("Relu", [x], ["deepest"])]
    for level in range(depth):
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        other = helper.make_tensor_value_info(f"other{level}", TensorProto.FLOAT, None)
        otherwise = helper.make_graph([helper.make_node("Det", [x], [other.name])], "else", [], [other])
        then = helper.make_graph(nodes, "then", [], [result])
        nodes = [
            helper.make_node(
                "If", [condition], [f"level{level}"], f"if{level}", then_branch=then, else_branch=otherwise
            )
        ]
    net.nodes += nodes
    return nodes[-1].output[0]


def test_branches_that_shapes_decide_are_folded(net):
    x = net.input(["batch", 4])
    model = net.quantize(branches(net, net.Equal(net.Gather(net.Shape(x), 1), 4), x, 4))
    assert net.sqnr(model) > 60


def test_both_branches_must_be_supported_if_data_decides(net):
    x = net.input([1, 4])
    with pytest.raises(IntoneError, match=r'If: at node .*Det.* not supported.*"if0"'):
        net.quantize(branches(net, net.Less(net.ReduceSum(x, keepdims=0), 0.0), x, 1))
