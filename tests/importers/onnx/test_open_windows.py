"""Seeded random graphs of windows, resizes and normalisations, over pictures and recordings of any size.

INTONE_GRAPHS=500 draws that many.
"""

import os

import numpy as np
import pytest

import intone
from intone.export import export
from intone.importers.onnx.runtime import float_session

from support.networks import Net

SEEDS = range(int(os.environ.get("INTONE_GRAPHS", 48)))
BOUND, DEPTH = 21, 4


class WindowedGraph:
    """Every tensor is [1, DEPTH, *space]."""

    def __init__(self, net, seed):
        self.net, self.rng, self.rank = net, np.random.default_rng(seed), 1 + (seed % 5 > 0)
        self.names = ["height", "width"][: self.rank]
        self.input = net.input([1, DEPTH, *self.names])
        steps = [name for name in dir(self) if name.startswith("step_")]
        self.steps, self.x = [steps[seed % len(steps)], self.pick(steps)], self.input
        for step in self.steps:
            self.x = getattr(self, step)(self.x)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def each(self, choices):
        return [self.pick(choices) for _ in self.names]

    def window(self):
        kernel = self.each([1, 2, 3, 3, 4])
        pads = [int(self.rng.integers(taps)) for taps in kernel * 2]
        same = {"auto_pad": self.pick(["SAME_UPPER", "SAME_LOWER"])}
        strides = [min(stride, taps) for stride, taps in zip(self.each([1, 1, 2, 3]), kernel, strict=True)]
        return {"kernel_shape": kernel, "strides": strides, **self.pick([{"pads": pads}, same])}

    def pooling(self):
        window = self.window()
        return window | {"ceil_mode": self.pick([0, 1]) if "pads" in window else 0}

    def step_conv(self, x):
        window, groups = self.window(), self.pick([1, 1, 2, DEPTH])
        window |= {"dilations": self.each([1, 1, 2])} if "pads" in window else {}
        weights = self.net.weights(DEPTH, DEPTH // groups, *window["kernel_shape"])
        return self.net.Conv(x, weights, group=groups, **window)

    def step_transposed(self, x):
        window = self.window()
        return self.net.ConvTranspose(x, self.net.weights(DEPTH, DEPTH, *window["kernel_shape"]), **window)

    def step_max_pool(self, x):
        return self.net.MaxPool(x, **self.pooling())

    def step_average_pool(self, x):
        return self.net.AveragePool(x, count_include_pad=self.pick([0, 1]), **self.pooling())

    def transform(self):
        return self.pick(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])

    def step_scaled(self, x):
        mode = self.pick(["nearest", "linear", "cubic"][: self.rank + 1])
        transform = self.pick(["asymmetric", "half_pixel"]) if mode == "nearest" else self.transform()
        return self.net.Resize(
            x,
            "",
            [1.0, 1.0, *self.each([2.0, 4.0, 0.5] if mode == "nearest" else [2.0, 3.0, 1.5, 0.5])],
            mode=mode,
            coordinate_transformation_mode=transform,
            nearest_mode=self.pick(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        )

    def step_restored(self, x):
        """Down, and back to the size that it had."""
        sizes, how = self.net.Shape(x), self.transform()
        return self.net.Add(
            x,
            self.net.Resize(
                self.step_conv(x), "", "", sizes, mode="linear", coordinate_transformation_mode=how
            ),
        )

    def step_doubled(self, x):
        """Down and up by two, which fits some sizes only."""
        ones, twos = [1] * self.rank, [2] * self.rank
        small = self.net.MaxPool(x, kernel_shape=[3] * self.rank, strides=twos, pads=ones * 2)
        both = self.net.Concat(self.net.Resize(small, "", [1.0, 1.0, *twos]), x, axis=1)
        return self.net.Conv(both, self.net.weights(DEPTH, 2 * DEPTH, *ones))

    def step_normalized(self, x):
        gain, offset = 1 + self.net.normal(DEPTH) / 4, self.net.normal(DEPTH)
        return self.net.InstanceNormalization(x, gain, offset, epsilon=0.01)

    def step_padded(self, x):
        amounts = [0, 0, *self.each([0, 1, 2]), 0, 0, *self.each([0, 1])]
        return self.net.Pad(x, amounts, mode=self.pick(["constant", "edge", "reflect"]))

    def step_padded_to_a_multiple(self, x):
        net = self.net
        missing = net.Mod(net.Sub(4, net.Mod(net.Shape(x, start=2), 4)), 4)
        return net.Pad(x, net.Concat([0] * (self.rank + 4), missing, axis=0))


def close(got, wanted, share=0.003):
    return got.shape == wanted.shape and np.square(got - wanted).mean() < share * max(
        np.square(wanted).mean(), 0.05
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_one_file_follows_the_original_at_every_size(tmp_path, seed):
    graph = WindowedGraph(net := Net(tmp_path / "model.onnx", 19), seed)
    original, expected = float_session(net.save(graph.x), "the test's model", 1, optimize=False), []
    for space in zip(range(1, BOUND + 1), [*net.rng.permutation(BOUND - 1) + 1, BOUND], strict=True):
        feed = {"x": net.normal(1, DEPTH, *space[: graph.rank]).astype("f4")}
        try:
            expected.append((feed, original.run(None, feed)[0]))
        except Exception:  # its errors share no narrower base
            continue
    expected = [(feed, y) for feed, y in expected if y.size]
    samples = [{"x": net.normal(*feed["x"].shape).astype("f4")} for feed, _ in expected[-2:] * 4]
    shapes = {"x": (1, DEPTH, *(f"{name}<={BOUND}" for name in graph.names))}
    intone.quantize(net.path, samples, shapes=shapes, activation_bits=16).save(tmp_path / "model.intone")
    model, right = intone.load(tmp_path / "model.intone"), 0
    reference = intone.Session(model, backend="reference", saturate=True)
    native = intone.Session(model, saturate=True) if seed % 3 == 0 else reference
    export(model, "onnx", tmp_path / "integer.onnx")
    export(model, "qdq", tmp_path / "qdq.onnx", against=net.path)
    integer, qdq = (float_session(tmp_path / f"{name}.onnx", name, 1) for name in ("integer", "qdq"))
    for feed, wanted in expected:
        try:
            got = reference.run(feed)[graph.x]
        except intone.IntoneError:
            # ONNX Runtime lets a window be larger than its input, which ONNX does not.
            assert min(feed["x"].shape[2:]) < 16
            continue
        assert close(got, wanted), (graph.steps, feed["x"].shape)
        assert close(qdq.run(None, feed)[0], wanted)
        np.testing.assert_array_equal(native.run(feed)[graph.x], got)
        codes = model.encode(feed)
        np.testing.assert_array_equal(integer.run(None, codes)[0], reference.run_integer(codes)[graph.x])
        right += 1
    assert right > len(expected) / 4


def pictures(net, *sizes, depth=DEPTH):
    return [{"x": net.normal(1, depth, *size).astype("f4")} for size in sizes]


def test_strides_that_round_up_take_runs_of_sizes(net):
    fine = net.conv(net.input([1, DEPTH, "height", "width"]), DEPTH, DEPTH, strides=[2, 2])
    coarse = net.conv(net.conv(fine, DEPTH, DEPTH, strides=[2, 2]), DEPTH, DEPTH, strides=[2, 2])
    y = net.Add(net.Resize(coarse, "", [1.0, 1, 4, 4]), fine)
    shapes = {"x": (1, DEPTH, "height<=36", "width<=32")}
    model = net.quantize(y, samples=pictures(net, (16, 24), (32, 16)) * 4, shapes=shapes)
    assert net.sqnr(model, pictures(net, (7, 32), (15, 23), (31, 8)), "native", saturate=True) > 25
    with pytest.raises(
        intone.IntoneError, match="height is a multiple of 8, or up to 1 less, but height is 14"
    ):
        intone.Session(model).run(pictures(net, (14, 16))[0])


@pytest.mark.parametrize("window", [{"pads": [2, 1, 0, 2]}, {"auto_pad": "SAME_UPPER", "strides": [2, 3]}])
def test_padding_is_zero_where_no_code_is(net, window):
    y = net.Conv(net.input([1, DEPTH, "height", "width"]), net.weights(5, DEPTH, 3, 4), **window)
    samples = [{"x": np.float32(net.rng.choice([-1, 1], (1, DEPTH, n, 10 - n)))} for n in range(1, 9)]
    codes = {"x": {"dtype": "uint8", "scale": 2.0, "zero_point": 0.5}}
    model = net.quantize(y, samples=samples, inputs=codes, weight_bits=16)
    assert net.sqnr(model, backend="native") > 60
