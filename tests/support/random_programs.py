"""Seeded random integer programs."""

import numpy as np

from intone.core import channels, dims
from intone.errors import VerificationError
from intone.ir import Program, Value, ops
from intone.ir.program import in_order

from support.programs import TOKENS, requantize, variable, window

RANGES = [
    (0, 255),
    (0, 255),
    (0, 255),
    (-128, 127),
    (0, 15),
    (-32768, 32767),
    (0, 65535),
    (-3, 300),
    (-(2**27), 2**27),
]
SIDES = dims.symbol("height", 11, 4), dims.symbol("width", 14, 5)
WEIGHT_LIMITS = [127, 127, 64, 7, 300, 32767, 2**20]


class RandomProgram:
    """Grows a program by applying random operators to recent values. One that fails its proof is dropped."""

    def __init__(self, seed, steps=14):
        self.rng, self.sizes = (
            np.random.default_rng(seed),
            [1, 3, 4, 7, 10] if seed % 3 else [3, *SIDES, *SIDES],
        )
        inputs = [self.input(f"x{i}") for i in range(self.pick([1, 2]))]
        self.values = list(inputs)
        makers = [self.conv] * 4 + [self.requantize] * 4 + [self.binary] * 4 + [self.transpose] * 2
        makers += [self.matmul, self.matmul, self.pool, self.pool, self.reduce, self.lookup, self.reshape]
        makers += [
            self.slice,
            self.concat,
            self.pad,
            self.gather,
            self.broadcast,
            self.clamp,
            self.table_rows,
            self.select,
            self.rising,
            self.threshold,
            self.top_k,
            self.scan,
        ]
        while len(self.values) < len(inputs) + steps:
            x = self.pick(self.values[-2:] if self.rng.random() < 0.8 else self.values)
            try:
                value = self.pick(makers)(x)
            except VerificationError:
                continue
            if dims.capacity(value.shape) <= 20_000:
                self.values.append(value)
        used = {source for value in self.values for source in value.inputs}
        ends = [value for value in self.values if value not in used] + [self.pick(self.values)]
        self.program = Program.computing({f"y{i}": value for i, value in enumerate(ends)}, inputs)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, choices, count):
        return tuple(self.pick(choices) for _ in range(count))

    def input(self, name):
        space = self.some(self.sizes, self.pick([0, 1, 2, 2, 2, 3]))
        rows = self.pick([1, 1, 2, TOKENS])
        return variable(name, (rows, *space, self.pick([1, 3, 4, 8, 12, 16, 19, 40])), *self.pick(RANGES))

    def per_channel(self, x, low, high, axis=-1):
        size = x.shape[axis]
        count = size if isinstance(size, int) and self.rng.random() < 0.7 else 1
        return channels.along(self.rng.integers(low, high, count, endpoint=True), axis, x.rank)

    def pad_value(self, x):
        low, high = self.pick([(x.range.least, x.range.most), (x.range.least, x.range.most), (-9, 300)])
        return self.per_channel(x, low, high)

    def window(self, x):
        lists = ([1, 1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2], [0, 0, 1, 2], [0, 0, 1, 2])
        sliding = ops.Window(*(self.some(choices, x.rank - 2) for choices in lists))
        return sliding if self.rng.random() < 0.75 else window([1] * (x.rank - 2))

    def weights(self, *shape):
        limit = self.pick(WEIGHT_LIMITS)
        return ops.constant(self.rng.integers(-limit, limit, shape, endpoint=True))

    def conv(self, x):
        (count,) = dims.fixed(x.shape[-1:])
        groups = self.pick([1, 1, 1, count, count, next(g for g in (4, 3, 2, 1) if count % g == 0)])
        outputs = groups * self.pick([1, 1, 1, 2, 9] if groups > 1 else [1, 5, 8, 16, 21, 32, 50])
        sliding = self.window(x)
        return Value(
            ops.Conv(sliding, self.pad_value(x), groups),
            x,
            self.weights(outputs, *sliding.kernel, count // groups),
        )

    def matmul(self, x):
        if x.rank >= 2 and self.rng.random() < 0.4:
            order = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
            return Value(ops.MatMul(), x, Value(ops.Transpose(order), x))
        return Value(ops.MatMul(), x, self.weights(*dims.fixed(x.shape[-1:]), self.pick([1, 10, 16, 33, 90])))

    def pool(self, x):
        return Value(ops.Pool(self.pick(["sum", "max", "max", "min"]), self.window(x), self.pad_value(x)), x)

    def reduce(self, x):
        axes = tuple(sorted(set(self.some(range(x.rank), self.pick([1, 2])))))
        return Value(ops.Reduce(self.pick(["sum", "max", "min"]), axes), x)

    def requantize(self, x):
        axis, (y_min, y_max) = self.pick([-1, -1, -1, self.pick(range(x.rank))]), self.pick(RANGES)
        reach = max(4, x.range.magnitude >> self.pick([0, 2, 4]))
        product_bits = self.pick([29, 29, 45, 60, 0])
        multiplier = max(1, (1 << product_bits) // reach)
        shift = max(0, (multiplier * reach).bit_length() - (y_max - y_min).bit_length())
        op = ops.Requantize(
            lo=self.per_channel(x, -reach, -reach // 2, axis),
            hi=self.per_channel(x, reach // 2, reach, axis),
            origin=self.per_channel(x, -reach // 4, reach // 4, axis),
            multiplier=self.per_channel(
                x, self.pick([multiplier // 2 + 1] * 4 + [-multiplier]), multiplier, axis
            ),
            offset=self.per_channel(x, 0, self.pick([0, 1 << shift]), axis),
            shift=self.per_channel(x, max(0, shift - 1), shift, axis),
            zero_point=self.per_channel(x, y_min // 2, y_max // 2, axis),
            y_min=y_min,
            y_max=y_max,
            ties=self.pick(["up", "up", "even", "away"]),
        )
        return Value(op, x)

    def bounded(self, x, low, high):
        raised = Value(ops.Max(), x, ops.constant(low, x.rank))
        return Value(ops.Min(), raised, ops.constant(high, x.rank))

    def clamp(self, x):
        limit = self.per_channel(x, x.range.least // 8, x.range.most // 8)
        return Value(self.pick([ops.Max(), ops.Min()]), x, ops.constant(limit, x.rank))

    def other(self, x):
        peers = [value for value in self.values if value.rank == x.rank]
        if self.rng.random() < 0.6:
            return self.pick(peers)
        shape = [dim if isinstance(dim, int) and self.rng.random() < 0.5 else 1 for dim in x.shape]
        return self.weights(*shape)

    def binary(self, x):
        y = self.other(x)
        op = self.pick([ops.Add(), ops.Add(), ops.Sub(), ops.Mul(), ops.Min(), ops.Max(), ops.Div(), None])
        if op is None:
            return Value(ops.Shift(self.pick(["left", "right"])), x, self.bounded(y, 0, self.pick([7, 40])))
        return Value(op, x, self.bounded(y, 1, 2**40) if isinstance(op, ops.Div) else y)

    def select(self, x):
        holds = Value(ops.Compare(self.pick(["equal", "less"])), x, self.other(x))
        return Value(ops.Select(), self.pick([holds, holds, x]), x, self.other(x))

    def rising(self, x):
        return Value(self.pick([ops.Isqrt(), ops.BitLength()]), self.bounded(x, 0, 2**62))

    def threshold(self, x, start=None, span=None):
        span = span or self.pick([1, 3, 15])
        count = x.shape[-1] if isinstance(x.shape[-1], int) else 1
        shape, reach = (*[1] * (x.rank - 1), count) if count > 1 else (1,), x.range.magnitude >> 4
        limits = (x.range.least + x.range.most) // 2 + self.rng.integers(-reach, reach + 1, (span, *shape))
        falls = self.per_channel(x, 0, 1)
        return Value(
            ops.Threshold(
                limits, falls * span + (self.pick([-7, 0]) if start is None else start), 1 - 2 * falls
            ),
            x,
        )

    def top_k(self, x):
        return Value(ops.TopK(self.pick([1, 2, 7])), x)

    def scan(self, x):
        """Two states, of which the second is the first one's last."""
        (size,), ends = dims.fixed(x.shape[-1:]), (x.range.least, x.range.most)
        step, a, b = (
            variable(name, (1, *x.shape[1:]), *limits)
            for name, limits in (("x", ends), ("a", (-90, 90)), ("b", (-99, 300)))
        )
        mixed = Value(ops.Add(), Value(ops.MatMul(), Value(ops.Sub(), a, b), self.weights(size, size)), step)
        after = Value(requantize(shift=self.pick([4, 9]), y_min=-90, y_max=90), mixed)
        body = in_order([step, a, b, after])
        first = ops.constant(self.rng.integers(-90, 90, dims.fixed(a.shape)))
        return Value(ops.Scan(body, (len(body) - 1, 1), self.pick([False, True])), x, first, first)

    def lookup(self, x):
        bits = self.pick([0, 3])
        table = self.rng.integers(*self.pick([*RANGES, (-(2**40), 2**40)]), 41)
        return Value(ops.Lookup(table, bits), self.bounded(x, 0, 39 << bits))

    def transpose(self, x):
        return Value(ops.Transpose(tuple(self.rng.permutation(x.rank).tolist())), x)

    def reshape(self, x):
        axis = self.pick(range(x.rank))
        merged = int(np.prod(dims.fixed(x.shape[axis : axis + 2])))
        factor = next(n for n in (self.pick([1, 2, 3]), 1) if merged % n == 0)
        middle = self.pick([(merged,), (factor, merged // factor)])
        return Value(ops.Reshape((*x.shape[:axis], *middle, *x.shape[axis + 2 :])), x)

    def slice(self, x):
        axes = []
        for dim in x.shape:
            if not isinstance(dim, int):
                few, half = dims.minimum(dim, 3), (dim + 1) // 2
                ways = [
                    (0, dim, 1),
                    (dim - 1, dim, -1),
                    (dim - few, few, 1),
                    (0, half, 2),
                    (dim // 2, half, 1),
                ]
                axes.append(self.pick([ways[0], self.pick(ways)]))
            elif self.rng.random() < 0.5:
                axes.append((0, dim, 1))
            else:
                start, stride = self.pick(range(dim)), self.pick([1, 2, -1])
                axes.append((start, len(range(start, dim if stride > 0 else -1, stride)), stride))
        return Value(ops.Slice(*zip(*axes, strict=True)), x)

    def concat(self, x):
        return Value(ops.Concat(self.pick([x.rank - 1, self.pick(range(x.rank))])), x, self.other(x), x)

    def pad(self, x):
        before, after = ((*self.some([0, 1, 2], x.rank - 1), self.pick([0, 0, 3])) for _ in range(2))
        value = self.pad_value(x) if before[-1] + after[-1] == 0 else np.array([x.range.most])
        return Value(ops.Pad(before, after, value), x)

    def gather(self, x):
        axis = self.pick(range(x.rank))
        indices = self.rng.integers(dims.most(x.shape[axis]), size=self.pick([(3,), (2, 2)]))
        return Value(ops.Gather(axis), x, ops.constant(indices))

    def table_rows(self, x):
        return Value(ops.Gather(0), self.weights(6, self.pick([1, 5, 16])), self.bounded(x, 0, 5))

    def broadcast(self, x):
        return Value(ops.Broadcast(tuple(3 if dim == 1 else dim for dim in x.shape)), x)


def random_program(seed):
    return RandomProgram(seed).program


class LowBitProgram(RandomProgram):
    """Products with operands of one or two bits, and whatever can lie between two of them."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        low, span = self.pick([0, -1, -2]), self.pick([1, 2, 3])
        space = self.some([3, 4, 7] if seed % 4 else [3, *SIDES], self.pick([1, 2, 2, 3]))
        x = first = variable(
            "x", (self.pick([1, 2, TOKENS]), *space, self.pick([8, 24, 32, 40])), low, low + span
        )
        self.values, outputs = [x], []
        while len(outputs) < 4:
            try:
                y = x
                for move in self.some(
                    [self.max_pool, self.halve, self.double, self.swap, self.pad_space], self.pick([0, 1, 2])
                ):
                    y = move(y)
                sums = self.pick([self.conv, self.conv, self.matmul])(y)
            except VerificationError:
                continue
            if dims.capacity(sums.shape) <= 20_000:
                x = self.threshold(sums, self.pick([0, -1]), self.pick([1, 2, 3]))
                outputs.append(self.pick([sums, x]))
        self.program = Program.computing({f"y{i}": y for i, y in enumerate(outputs)}, [first])

    def weights(self, *shape):
        return ops.constant(
            self.rng.choice(
                self.pick([[-1, 1], [-2, 2], [-1, 0, 1], [-2, -1, 0, 1], [-3, -1, 1, 3], [0, 1]]), shape
            )
        )

    def conv(self, x):
        sliding, pad = self.window(x), self.per_channel(x, x.range.least, x.range.most)
        return Value(
            ops.Conv(sliding, pad),
            x,
            self.weights(self.pick([8, 16, 24, 48, 5]), *sliding.kernel, x.shape[-1]),
        )

    def matmul(self, x):
        return Value(ops.MatMul(), x, self.weights(x.shape[-1], self.pick([8, 16, 72, 13])))

    def max_pool(self, x):
        return Value(ops.Pool("max", self.window(x), np.array([x.range.least + self.pick([0, 0, 1])])), x)

    def halve(self, x):
        return Value(
            ops.Slice((*[0] * (x.rank - 1), self.pick([8, 3])), (*x.shape[:-1], 8), (1,) * x.rank), x
        )

    def double(self, x):
        return Value(ops.Concat(self.pick([1, x.rank - 1])), x, x)

    def swap(self, x):
        return Value(ops.Transpose((0, *range(x.rank - 2, 0, -1), x.rank - 1)), x)

    def pad_space(self, x):
        amounts = (0, 1, *[0] * (x.rank - 2))
        return Value(ops.Pad(amounts, amounts, self.per_channel(x, x.range.least, x.range.most)), x)


def low_bit_program(seed):
    return LowBitProgram(seed).program
