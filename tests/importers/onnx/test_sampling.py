"""Sampling between pixels, computed kernels and Fourier transforms, against ONNX Runtime."""

import numpy as np
import pytest

import intone
from intone.ir import ops

from support.networks import assert_same_bits, products

WIDE = {"weight_bits": 16, "activation_bits": 16}


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_grid_that_reaches_outside(net, mode, padding, aligned, is_constant):
    net.opset, x = 20, net.input([1, 2, 5, 7])
    grid = net.normal(1, 4, 3, 2) * 1.5 if is_constant else net.input([1, 4, 3, 2], "grid")
    y = net.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
    assert net.sqnr(net.quantize(y, samples=net.samples(8), **WIDE)) > 55


def test_a_spatial_transformer_keeps_the_batch(net):
    net.opset, x = 20, net.input(["batch", 3, 12, 16])
    theta = net.Add(
        net.Reshape(net.MatMul(net.Flatten(x), net.normal(576, 6) / 200), [-1, 2, 3]), np.eye(2, 3)
    )
    model = net.quantize(net.GridSample(x, net.AffineGrid(theta, net.Shape(x))))
    batch = {"x": np.concatenate([sample["x"] for sample in net.calibration])}
    assert net.sqnr(model, [batch]) > 25
    assert_same_bits(model, batch)


def test_coordinates_are_fine_on_a_large_picture_in_8_bits(net):
    """Offsets of a few pixels around constant points, as in deformable attention."""
    x, offsets = net.input([1, 2, 200, 300]), net.input([1, 9, 4, 2], "offsets")
    grid = net.Add(net.Mul(offsets, [0.01, 0.01]), net.rng.uniform(-1, 1, (1, 9, 1, 2)))
    model = net.quantize(net.GridSample(x, grid), samples=net.samples(8), activation_bits=8)
    assert net.sqnr(model) > 27


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("corners", ["half_pixel", "output_half_pixel"])
def test_boxes_that_are_an_input(net, mode, corners):
    x, boxes = net.input([2, 3, 8, 10]), net.input([4, 4], "boxes")
    sizes = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    y = net.RoiAlign(x, boxes, [1, 0, 0, 1], mode=mode, coordinate_transformation_mode=corners, **sizes)
    samples = [
        sample | {"boxes": np.float32(np.sort(net.rng.uniform(-6, 26, (4, 2, 2)), 1).reshape(4, 4))}
        for sample in net.samples(8)
    ]
    model = net.quantize(y, samples=samples, **WIDE)
    assert net.sqnr(model) > 55


def test_a_number_of_points_that_depends_on_the_box_is_refused(net):
    with pytest.raises(intone.IntoneError, match="give it a sampling_ratio"):
        net.quantize(net.RoiAlign(net.input([1, 3, 8, 8]), net.input([1, 4], "boxes"), [0]))


def test_a_deformable_convolution(net):
    net.opset, x = 19, net.input(["batch", 4, 6, 7])
    offsets, mask = (net.conv(x, 4, outputs, strides=[2, 1]) for outputs in (36, 18))
    window = {"pads": [1] * 4, "strides": [2, 1], "group": 2, "offset_group": 2}
    y = net.DeformConv(x, net.weights(6, 2, 3, 3), offsets, net.normal(6), net.Sigmoid(mask), **window)
    model = net.quantize(y, **WIDE)
    assert net.sqnr(model) > 55
    assert model.outputs[0].batch_axis == 0


@pytest.mark.parametrize(
    ("space", "kernel", "attributes"),
    [
        ((9,), (6, 4, 3), {"strides": [2], "pads": [2, 1]}),
        ((7, 8), (4, 1, 3, 2), {"group": 4, "dilations": [2, 1]}),
        ((7, 8), (6, 2, 2, 3), {"group": 2, "auto_pad": "SAME_LOWER"}),
        ((4, 3, 5), (2, 4, 2, 2, 2), {}),
    ],
)
def test_a_computed_kernel(net, space, kernel, attributes):
    x, weights, bias = net.input([1, 4, *space]), net.input(kernel, "w"), net.input(kernel[:1], "b")
    assert net.sqnr(net.quantize(net.Conv(x, weights, bias, **attributes))) > 32


def test_a_computed_bias_leaves_an_ordinary_convolution(net):
    model = net.quantize(net.Conv(net.input([1, 4, 6, 6]), net.weights(5, 4, 3, 3), net.input([5], "b")))
    assert net.sqnr(model) > 32
    assert [type(value.op) for value in products(model)] == [ops.Conv]


@pytest.mark.parametrize(("parts", "onesided"), [((), 1), ((1,), 0), ((2,), 0)])
def test_a_short_time_transform_is_one_convolution(net, parts, onesided):
    y = net.STFT(net.input(["batch", 100, *parts]), 7, net.HannWindow(25), onesided=onesided)
    model = net.quantize(y)
    assert net.sqnr(model) > 32
    assert [type(value.op) for value in products(model)] == [ops.Conv]


def test_a_log_mel_spectrogram(net):
    spectrum = net.STFT(net.input(["batch", 800, 1]), 32, net.HannWindow(64))
    power = net.ReduceSumSquare(spectrum, axes=[-1], keepdims=0)
    y = net.Log(net.Add(net.MatMul(power, net.MelWeightMatrix(8, 64, 8000, 100.0, 4000.0)), 1e-3))
    assert net.sqnr(net.quantize(y)) > 35


@pytest.mark.parametrize("length", [5, 8, 11])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 1), (2, 0, 0), (2, 1, 0)])
def test_a_transform_that_cuts_or_pads(net, length, parts, inverse, onesided):
    y = net.DFT(net.input(["batch", 8, 3, parts]), length, axis=1, inverse=inverse, onesided=onesided)
    assert net.sqnr(net.quantize(y, **WIDE)) > 60


@pytest.mark.parametrize("length", [14, 15])
def test_an_inverse_transform_to_reals(net, length):
    y = net.DFT(net.input(["batch", 8, 2]), length, inverse=1, onesided=1)
    assert net.sqnr(net.quantize(y, **WIDE)) > 60
