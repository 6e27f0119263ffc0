"""Scatters and unpooling, against ONNX Runtime."""

import numpy as np
import pytest

import intone
from intone.ir import ops

from support.networks import assert_same_bits, values_of

WIDE = {"weight_bits": 16, "activation_bits": 16}
REDUCTIONS = ["add", "mul", "max", "min"]


def with_indices(net, shape, low, high):
    return [sample | {"i": net.rng.integers(low, high, shape)} for sample in net.samples()]


def counting(net, x, axis):
    return net.Range(0, net.Gather(net.Shape(x), axis), 1)


def test_an_assignment_to_a_slice_keeps_the_batch_and_the_length_open(net):
    """As the TorchScript exporter writes `x[:, 1:, 2:4] = x[:, 1:, 2:4].sigmoid()`."""
    x = net.input(["batch", "length", 6])
    updates = net.Sigmoid(net.Slice(x, [1, 2], [2**40, 4], [1, 2]))
    lines = counting(net, x, 0), net.Slice(counting(net, x, 1), [1], [2**40]), np.array([2, 3])
    parts = [
        net.Unsqueeze(net.Expand(net.Reshape(line, [-1, *[1] * (2 - axis)]), net.Shape(updates)), [-1])
        for axis, line in enumerate(lines)
    ]
    y = net.ScatterND(x, net.Concat(*parts, axis=-1), updates)
    samples = [{"x": np.float32(net.normal(1, length, 6))} for length in range(2, 12)]
    model = net.quantize(y, samples=samples, shapes={"x": ("batch", "length<=20", 6)}, **WIDE)
    assert not values_of(model, ops.Gather)
    for shape in (3, 2, 6), (2, 20, 6):
        assert net.sqnr(model, [{"x": np.float32(net.normal(*shape)).clip(-2, 2)}]) > 60


@pytest.mark.parametrize("index", [0, -1])
def test_an_assignment_to_one_token_keeps_the_length_open(net, index):
    """As the dynamo exporter writes `x[:, index] = -x[:, 1]`."""
    x = net.input(["batch", "length", 4])
    updates = net.Neg(net.Slice(x, [1], [2], [1]))
    y = net.ScatterElements(x, net.Expand(index, net.Shape(updates)), updates, axis=1)
    samples = [{"x": np.float32(net.normal(1, length, 4))} for length in range(2, 12)]
    assert net.sqnr(net.quantize(y, samples=samples, shapes={"x": ("batch", "length<=20", 4)}, **WIDE)) > 60


def test_indices_that_count_along_another_axis_are_no_slice(net):
    y = net.ScatterElements(net.input([1, 4, 3]), [[[0, 1, 2]]], net.input([1, 1, 3], "u"), axis=1)
    assert net.sqnr(net.quantize(y, **WIDE)) > 60


@pytest.mark.parametrize("places", [[1, 2, 3], [0, 2, 4], [-3, -2, -1], [4, 0, 3], [-1, 0, 1], [2, 1, 0]])
@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
def test_constant_places_keep_the_batch(net, places, reduction):
    """As the dynamo exporter writes it, with the axis in front."""
    net.opset, order = 18, {"perm": [1, 0, 2]}
    x, updates = (
        net.Transpose(net.input(["batch", n, 4], name), **order) for name, n in (("x", 5), ("u", 3))
    )
    y = net.Transpose(net.ScatterND(x, np.array(places)[:, None], updates, reduction=reduction), **order)
    model = net.quantize(y, **WIDE)
    assert model.outputs[0].batch_axis == 0
    assert net.sqnr(model) > 60


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
def test_elements_with_repeated_and_negative_indices(net, reduction, axis, is_constant):
    net.opset, shape = 18, (1, 3, 4)
    x, updates = net.input([1, 4, 5]), net.input(shape, "u")
    indices = net.rng.integers(-4, 4, shape) if is_constant else net.input(shape, "i", np.int64)
    y = net.ScatterElements(x, indices, updates, axis=axis, reduction=reduction)
    model = net.quantize(y, samples=None if is_constant else with_indices(net, shape, -4, 4), **WIDE)
    assert net.sqnr(model) > 60


def test_truth_values_under_the_name_of_opset_9(net):
    net.opset, x = 9, net.input([1, 5])
    marked = net.Scatter(net.Greater(x, 9.0), [[3, 1]], np.ones((1, 2), bool), axis=1)
    assert net.sqnr(net.quantize(net.Where(marked, x, net.Neg(x)), **WIDE)) > 60


def test_a_sum_that_can_wrap_around_is_refused(net):
    x = net.Cast(net.input([1, 5]), to=3)
    with pytest.raises(intone.IntoneError, match="ScatterElements: it computes on integers that can wrap"):
        net.quantize(net.Cast(net.ScatterElements(x, [[0] * 5], x, axis=1, reduction="add"), to=1))


def test_messages_are_summed_along_edges_that_are_an_input(net):
    x, edges = net.input([12, 8]), net.input([12, 1], "i", np.int64)
    y = net.ScatterElements(np.zeros((5, 8)), net.Expand(edges, [12, 8]), x, reduction="add")
    model = net.quantize(y, samples=with_indices(net, (12, 1), 0, 5))
    assert net.sqnr(model) > 35
    assert max(np.prod(value.shape) for value in model.program.values) <= 12 * 8
    assert_same_bits(model, net.calibration[0])


def test_a_run_time_index_for_each_sample_keeps_the_batch(net):
    """`x[arange(batch), i] = u`"""
    x, updates = net.input(["batch", 5, 3]), net.input(["batch", 3], "u")
    indices = net.Concat(
        net.Unsqueeze(counting(net, x, 0), [1]), net.input(["batch", 1], "i", np.int64), axis=1
    )
    model = net.quantize(net.ScatterND(x, indices, updates), samples=with_indices(net, (1, 1), 0, 5), **WIDE)
    batch = {name: np.concatenate([sample[name] for sample in net.calibration]) for name in net.shapes}
    assert net.sqnr(model, [batch]) > 60


def test_too_many_pairs_are_refused(net):
    x, updates, indices = (
        net.input([1, 20000]),
        net.input([1, 5000], "u"),
        net.input([1, 5000], "i", np.int64),
    )
    with pytest.raises(intone.IntoneError, match="ScatterElements: it would compare over"):
        net.quantize(
            net.ScatterElements(x, indices, updates, axis=1), samples=with_indices(net, (1, 5000), 0, 9)
        )


def distinct(net, shape):
    """Rounding causes no tie among these."""
    return [{"x": np.float32(net.rng.permutation(np.prod(shape)).reshape(shape) / 8)} for _ in range(8)]


WINDOWS = [
    ((7,), {"kernel_shape": [3], "strides": [2]}),
    ((6, 8), {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ((7, 5), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
    ((4, 4, 4), {"kernel_shape": [2, 2, 2], "strides": [2, 2, 2]}),
]


@pytest.mark.parametrize(
    ("space", "window"),
    [
        *WINDOWS,
        ((7, 6), {"kernel_shape": [2, 3], "dilations": [2, 2], "pads": [1, 1, 1, 2], "storage_order": 1}),
        ((7, 5), {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ((3, 4), {"kernel_shape": [3, 4]}),
    ],
)
def test_the_indices_of_a_pool(net, space, window):
    y, indices = net.MaxPool(net.input([2, 3, *space]), outputs=2, **window)
    model = net.quantize(y, net.Cast(indices, to=1), samples=distinct(net, (2, 3, *space)), **WIDE)
    feed, name = net.calibration[0], model.outputs[1].name
    np.testing.assert_equal(intone.Session(model, backend="reference").run(feed)[name], net.run(feed)[name])


@pytest.mark.parametrize(("space", "window"), WINDOWS)
def test_unpooling(net, space, window):
    pooled, indices = net.MaxPool(net.input([1, 3, *space]), outputs=2, **window)
    y = net.MaxUnpool(net.Neg(pooled), indices, **window)
    model = net.quantize(y, samples=distinct(net, (1, 3, *space)), **WIDE)
    assert net.sqnr(model) > 60
    assert model.outputs[0].batch_axis == 0


def test_unpooling_has_tables_for_one_channel(net, tmp_path):
    window, shape = {"kernel_shape": [2, 2], "strides": [2, 2]}, (1, 16, 32, 32)
    y = net.MaxUnpool(*net.MaxPool(net.input(shape), outputs=2, **window), **window)
    model = net.quantize(y, samples=distinct(net, shape), **WIDE)
    assert net.sqnr(model) > 60
    model.save(tmp_path / "m.intone")
    assert (tmp_path / "m.intone").stat().st_size < 2 * np.prod(shape)
    assert_same_bits(model, net.calibration[0])
