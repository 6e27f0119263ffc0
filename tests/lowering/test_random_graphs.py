"""Seeded random float graphs: operators in combinations that no model was written for."""

import numpy as np
import pytest

from intone import Session

OPTIONS = [
    {},
    {"requantize": "shift"},
    {"requantize": "wide", "activation_scheme": "symmetric", "output_bits": 16},
    {"granularity": 2, "weight_scheme": "affine", "calibrator": "minmax"},
    {"granularity": "tensor", "rounding": "nearest", "bias_correction": "regular"},
]


class RandomGraph:
    """Every tensor has four axes. Constants span several orders of magnitude."""

    def __init__(self, net, seed):
        self.net, self.rng = net, np.random.default_rng(seed)
        shape = (1, *map(int, self.rng.integers(1, 8, 3)))
        self.tensors = [(net.input(["batch", *shape[1:]]), shape)]
        steps = [
            self.conv,
            self.conv,
            self.dense,
            self.clip,
            self.clip,
            self.affine,
            self.paired,
            self.paired,
        ]
        steps += [
            self.pool,
            self.reduce,
            self.transpose,
            self.reshape,
            self.concat,
            self.pad,
            self.cut,
            self.softmax,
        ]
        steps += [self.function]
        for _ in range(self.rng.integers(3, 11)):
            self.tensors.append(self.pick(steps)(*self.pick(self.tensors[-2:])))
        self.outputs = list(dict.fromkeys([self.tensors[-1][0], self.pick(self.tensors)[0]]))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def conv(self, x, shape):
        group, size, stride = self.pick([1, 1, shape[1]]), self.pick([1, 3]), self.pick([1, 1, 2])
        outputs = group * self.pick([1, 2] if group > 1 else [1, 5, shape[1]])
        y = self.net.conv(x, shape[1], outputs, size, group, strides=[stride] * 2)
        return y, (1, outputs, *(-(-n // stride) for n in shape[2:]))

    def dense(self, x, shape):
        return self.net.MatMul(x, self.net.weights(shape[3], 4)), (*shape[:3], 4)

    def clip(self, x, shape):
        return self.pick([self.net.Relu, lambda x: self.net.Clip(x, -0.71, 1.3)])(x), shape

    def function(self, x, shape):
        return self.pick([self.net.Tanh, self.net.Sigmoid, self.net.HardSwish, self.net.LeakyRelu])(x), shape

    def affine(self, x, shape):
        numbers = self.rng.normal(size=[n if self.rng.random() < 0.4 else 1 for n in shape])
        if self.rng.random() < 0.5:
            return self.net.Add(x, numbers), shape
        return self.net.Mul(x, self.pick([np.abs, np.asarray])(numbers) * self.pick([0.05, 1, 20])), shape

    def paired(self, x, shape):
        fitting = [y for y, own in self.tensors if all(n in (1, m) for n, m in zip(own, shape, strict=True))]
        return self.pick([self.net.Add, self.net.Add, self.net.Mul])(self.pick(fitting), x), shape

    def pool(self, x, shape):
        op = self.pick([self.net.MaxPool, self.net.AveragePool])
        return op(x, kernel_shape=[3, 2], pads=[1, 0, 1, 1]), shape

    def reduce(self, x, shape):
        axis = self.pick([1, 2, 3])
        y = self.pick([self.net.ReduceMean, self.net.ReduceMax])(x, axes=[axis])
        return y, (*shape[:axis], 1, *shape[axis + 1 :])

    def transpose(self, x, shape):
        order = [0, *self.rng.permutation([1, 2, 3]).tolist()]
        return self.net.Transpose(x, perm=order), tuple(shape[axis] for axis in order)

    def reshape(self, x, shape):
        new = self.pick([(shape[1] * shape[2], 1, shape[3]), (shape[2], shape[1], shape[3])])
        return self.net.Reshape(x, [0, *new]), (1, *new)

    def concat(self, x, shape):
        axis, other = self.pick([1, 1, 2, 3]), self.pick([y for y, own in self.tensors if own == shape])
        return self.net.Concat(x, other, axis=axis), (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])

    def pad(self, x, shape):
        amounts = [0, *self.rng.integers(2, size=3).tolist()]
        y = self.net.Pad(x, amounts * 2, self.pick([0.0, 0.4]))
        return y, tuple(n + 2 * amount for n, amount in zip(shape, amounts, strict=True))

    def cut(self, x, shape):
        axis = self.pick([1, 2, 3])
        y = self.net.Slice(x, [0], [99], [axis], [2])
        return y, (*shape[:axis], -(-shape[axis] // 2), *shape[axis + 1 :])

    def softmax(self, x, shape):
        return self.net.Softmax(x, axis=self.pick([1, 3])), shape


@pytest.mark.parametrize("seed", range(100))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_it_follows_float(net, seed):
    outputs, options = RandomGraph(net, seed).outputs, OPTIONS[seed % len(OPTIONS)]
    wide = net.quantize(*outputs, samples=net.samples(8), weight_bits=16, activation_bits=16, **options)
    assert net.sqnr(wide) > 40
    model = net.quantize(*outputs, **options)
    assert net.sqnr(model) > 18
    if seed % 10 == 0:
        batch = np.concatenate([sample["x"] for sample in net.samples(3)])
        np.testing.assert_equal(Session(model).run(batch), Session(model, backend="reference").run(batch))
