"""Corners of ONNX's specification, against ONNX Runtime."""

import numpy as np
import pytest

import intone

from support.networks import Net

WIDE = {"weight_bits": 16, "activation_bits": 16}
NODES = {
    "batch norm": (9, lambda net, x: net.BatchNormalization(x, *np.abs(np.arange(12.0).reshape(4, 3) - 4.5))),
    "softmax of the rest": (11, lambda net, x: net.Softmax(x)),
    "log softmax of the rest": (9, lambda net, x: net.LogSoftmax(x, axis=1)),
    "unsqueeze from the end": (11, lambda net, x: net.Flatten(net.Unsqueeze(x, axes=[-1, -3]), axis=3)),
    "response norm": (13, lambda net, x: net.LRN(x, size=3, alpha=0.5)),
    "ceiling pool": (11, lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
    "old resize": (10, lambda net, x: net.Resize(x, [1.0, 1, 2, 1.5], mode="linear")),
    "half pixels": (
        11,
        lambda net, x: net.Resize(
            x,
            np.zeros(0),
            [1.0, 1, 2, 3],
            mode="linear",
            coordinate_transformation_mode="tf_half_pixel_for_nn",
        ),
    ),
    "old clip": (9, lambda net, x: net.Clip(x, min=-0.5)),
    "length one": (13, lambda net, x: net.LpNormalization(x, axis=1, p=1)),
}


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", NODES)
def test_a_node_means_the_same_on_constants_and_on_variables(tmp_path, name, is_constant):
    (opset, build), shape = NODES[name], (2, 3, 4, 4)
    net = Net(tmp_path / "model.onnx", opset)
    y = (
        net.Mul(build(net, net.normal(*shape)), net.input([1]))
        if is_constant
        else build(net, net.input(shape))
    )
    assert net.sqnr(net.quantize(y, **WIDE)) > 50


def test_an_integer_mask_of_attention_is_a_bias(tmp_path):
    x = (net := Net(tmp_path / "model.onnx", 23)).input([1, 1, 4, 2])
    y = net.Attention(x, x, x, net.rng.integers(-3, 3, (4, 4), np.int32))
    assert net.sqnr(net.quantize(y, **WIDE)) > 50


def test_gates_of_tanh_let_a_state_grow_past_1(net):
    weights = net.normal(1, 6, 3), net.normal(1, 6, 2) / 3
    y = net.GRU(net.input([6, 1, 3]), *weights, hidden_size=2, activations=["Tanh", "Tanh"])
    assert net.sqnr(net.quantize(y, **WIDE)) > 35
    assert max(np.abs(net.run(feed)[y]).max() for feed in net.calibration) > 2


def test_an_empty_tensor_is_passed_over_or_refused(net):
    x = net.input([1, 4])
    nothing = net.Slice(x, [2], [2], [1])
    assert net.sqnr(net.quantize(net.Concat(net.Relu(nothing), x, np.zeros((1, 0)), axis=1))) > 60
    with pytest.raises(intone.IntoneError, match="is empty"):
        net.quantize(nothing)
