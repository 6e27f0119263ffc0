"""Seeded random convolutional networks of fixed sizes, whose codes stay lively from layer to layer."""

import numpy as np

from intone.errors import VerificationError
from intone.ir import Program, Value, interpret, ops

from support.programs import requantize, variable


class _Grower:
    def __init__(self, seed, steps):
        self.rng = np.random.default_rng(seed)
        space = [(23, 7), (31, 5), (18, 10), (40, 3), (26, 1), (19, 6), (45,), (5, 6, 4)][seed % 8]
        shape = (self.pick([1, 1, 2]) if len(space) > 1 else 9, *space, self.pick([1, 3, 8]))
        self.inputs = [variable(f"x{i}", shape) for i in range(self.pick([1, 1, 2]))]
        self.codes = {f"x{i}": self.rng.integers(0, 256, shape) for i in range(len(self.inputs))}
        self.values = list(self.inputs)
        makers = [self.conv] * 3 + [self.depthwise, self.residual] * 2 + [self.pool, self.branches]
        makers += [self.pick([self.concat, self.folded, self.centred, self.gated, self.grouped])]
        while len(self.values) < len(self.inputs) + steps:
            try:
                self.values.append(self.pick(makers)(self.values[-1]))
            except VerificationError:
                continue
        ends = [self.values[-1], *(self.pick(self.values[1:]) for _ in range(self.pick([0, 0, 1, 2])))]
        self.program = Program.computing({f"y{i}": y for i, y in enumerate(ends)}, self.inputs)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def rounded(self, x):
        """Spread over 8 or 16 bits, since a saturated layer would hide a wrong line."""
        (seen,) = interpret(Program.computing({"y": x}, self.inputs), self.codes).values()
        most = self.pick([255, 255, 255, 255, 4095])
        multiplier = int(2**16 * most / (5 * seen.std() + 1)) + 1
        centre = {"origin": int(seen.mean()), "zero_point": most // 2}
        return Value(requantize(multiplier=multiplier, shift=16, y_min=0, y_max=most, **centre), x)

    def window(self, x, keeps_shape):
        axes = []
        for size in x.shape[1:-1]:
            kernel, dilation = self.pick([1, 2, 3, 3, 3, 5]), self.pick([1, 1, 1, 2])
            before = int(self.rng.integers((kernel - 1) * dilation + 1))
            free = self.pick([1, 1, 2, 3] if size > 8 else [1]), self.pick([0, 1, 2, 4]), self.pick([0, 1, 3])
            stride, *pads = (1, before, (kernel - 1) * dilation - before) if keeps_shape else free
            axes.append((kernel, stride, dilation, *pads))
        return ops.Window(*zip(*axes, strict=True))

    def sums(self, x, outputs, sliding, groups=1):
        weights = self.rng.integers(-127, 128, (outputs, *sliding.kernel, x.shape[-1] // groups))
        return Value(ops.Conv(sliding, self.rng.integers(0, 256, 1), groups), x, ops.constant(weights))

    def conv(self, x, keeps_shape=False):
        return self.rounded(self.sums(x, self.pick([2, 5, 8, 16, 24]), self.window(x, keeps_shape)))

    def depthwise(self, x):
        return self.rounded(self.sums(x, x.shape[-1], self.window(x, self.pick([True, False])), x.shape[-1]))

    def grouped(self, x):
        return self.rounded(self.sums(x, 2 * x.shape[-1], self.window(x, True), x.shape[-1]))

    def pool(self, x):
        op = ops.Pool(self.pick(["max", "sum"]), self.window(x, False), np.array([0]))
        return self.rounded(Value(op, x))

    def residual(self, x):
        inner = self.conv(x, keeps_shape=True)
        inner = self.rounded(self.sums(inner, x.shape[-1], self.window(inner, True)))
        skipped = self.pick([value for value in self.values if value.shape == x.shape])
        return self.rounded(Value(ops.Add(), inner, skipped))

    def branches(self, x):
        sliding = self.window(x, False)
        ends = (self.rounded(self.sums(y, 6, sliding)) for y in (x, self.conv(x, keeps_shape=True)))
        return self.rounded(Value(ops.Sub(), *ends))

    def concat(self, x):
        return Value(ops.Concat(x.rank - 1), x, self.conv(x, keeps_shape=True))

    def folded(self, x):
        """The same memory, with lines of another length."""
        return self.conv(Value(ops.Reshape((x.shape[0], *x.shape[-2:0:-1], x.shape[-1])), x))

    def centred(self, x):
        return self.rounded(Value(ops.Sub(), x, Value(ops.Reduce("max", (x.rank - 1,)), x)))

    def gated(self, x):
        total = Value(ops.Reduce("sum", (self.pick([1, x.rank - 2]),)), x)
        return self.rounded(Value(ops.Mul(), x, self.rounded(total)))


def random_pictures(seed, steps=7):
    return _Grower(seed, steps).program
