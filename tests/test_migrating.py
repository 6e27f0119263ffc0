"""What docs/migrating.md promises to the users of other tools, where no other test shows it."""

import numpy as np
import onnx
import pytest
from onnx import helper

import intone
from intone import IntoneError
from intone.codegen import TARGETS, emit
from intone.ir import ops

from support.imports import convolved, imported, quant, run
from support.networks import assert_same_bits, products, values_of

EIGHT = {"weight_bits": 8, "activation_bits": 8}


def test_each_group_of_a_convolution_has_its_own_scales(net):
    gains = np.repeat([10.0, 1.0, 0.1], 4)[:, None, None]
    y = net.Conv(net.input([1, 12, 5, 5]), net.weights(12, 4, 3, 3) / gains[..., None], group=3)
    samples = [{"x": (net.normal(1, 12, 5, 5) * gains).astype("f4")} for _ in range(16)]
    assert net.sqnr(net.quantize(y, samples=samples, **EIGHT)) > 30
    assert net.sqnr(net.quantize(y, samples=samples, granularity="tensor", **EIGHT)) < 15
    by_group = net.quantize(y, samples=samples, granularity=4, balance=False, **EIGHT)
    assert len(np.unique(by_group.inputs[0].encoding.scale)) == 3
    assert net.sqnr(by_group) > 30


@pytest.mark.parametrize("name", ["softmax_lambd", "shift_bits"])
def test_what_the_ranges_decide_is_no_option(net, name):
    with pytest.raises(IntoneError, match=f'no option "{name}"'):
        net.quantize(net.Softmax(net.input([1, 4])), **{name: 5})


def test_a_requantize_rises_through_a_split_in_a_function(net):
    sums = net.conv(net.input([1, 4, 8, 8]), 4, 16)
    parts = net.Halves(sums, outputs=2, domain="local")
    file = onnx.load(net.save(*(net.conv(part, 8, 4) for part in parts)))
    body = [
        helper.make_node("Relu", ["x"], ["rising"]),
        helper.make_node("MaxPool", ["rising"], ["pooled"], kernel_shape=[2, 2]),
        helper.make_node("Split", ["pooled"], ["a", "b"], axis=1),
    ]
    file.functions.append(helper.make_function("local", "Halves", ["x"], ["a", "b"], body, file.opset_import))
    onnx.save(file, net.path)
    samples = net.samples()
    model = intone.quantize(net.path, samples, **EIGHT)
    assert net.sqnr(model, samples) > 30
    (after_sums,) = model.program.users[products(model)[0]]
    assert (after_sums.op.name, after_sums.dtype) == ("requantize", np.uint8)
    assert [x.dtype for x in values_of(model, ops.Pool | ops.Slice)] == [np.uint8] * 3


def test_volumes_stay_channels_last(net):
    def between_transposes(op, x, weights, **attributes):
        first = net.Transpose(x, perm=[0, 4, 1, 2, 3])
        return net.Relu(net.Transpose(getattr(net, op)(first, weights, **attributes), perm=[0, 2, 3, 4, 1]))

    x = between_transposes("Conv", net.input([1, 4, 5, 6, 3]), net.weights(8, 3, 2, 3, 3))
    x = between_transposes("Conv", x, net.weights(8, 1, 3, 3, 3), group=8, pads=[1] * 6)
    model = net.quantize(between_transposes("ConvTranspose", x, net.weights(8, 2, 2, 2, 2)))
    assert not values_of(model, ops.Transpose)
    assert net.sqnr(model) > 30
    assert_same_bits(model, net.calibration[0])


@pytest.mark.parametrize(("bits", "kernel"), [(2, "popcount"), (3, "int8_sum16"), (4, "int8_sum16")])
def test_few_bits_are_exact_and_have_their_kernel(net, bits, kernel):
    half = 1 << bits - 1
    weights, given = (
        net.rng.integers(-half, half, (8, 16, 3, 3)),
        net.rng.integers(0, 2 * half, (1, 16, 4, 4)),
    )
    x = quant(net, net.input(given.shape), 1.0, bits, signed=0)
    model = imported(net, net.Conv(x, quant(net, weights.astype(float), 1.0, bits), pads=[1] * 4))
    assert len(products(model)) == 1
    assert any(kernel in step.kind for step in emit(model.program, TARGETS["avx2"]).calls)
    np.testing.assert_array_equal(run(model, given, "native"), convolved(given, weights, 1))
