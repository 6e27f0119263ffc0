"""Random language models of one operator each, on extreme numbers."""

import numpy as np

from intone import Model
from intone.core import dims
from intone.core.language import Language
from intone.ir import Program, Value, ops
from intone.ir.ops.block_float import LIMIT

from support.programs import ports_of

KINDS = ("block_matmul", "block_gather", "normalize", "attention")
PIECE, CONTEXT = 40, 300


def rows(rng, count, shape, limit):
    """Of every size: even, with one outlier, at the ends of the range, and zero."""
    sizes = 2.0 ** rng.uniform(0, np.log2(limit) + 1, (count, *[1] * len(shape)))
    x = rng.standard_normal((count, *shape)) * sizes
    x[::5, ..., 0] *= 3000
    x[1], x[2], x[3], x[4] = limit, -limit, 0, rng.choice([-limit, limit], shape)
    return np.clip(x, -limit, limit).astype(np.int64)


def block_weights(rng, outputs, depth):
    """With the matrix that they stand for."""
    bits, group = int(rng.choice([4, 8])), int(rng.choice([8, 32, 64]))
    top, most = 1 << bits - 1, int(rng.choice([1, 8, 128]))
    codes = rng.integers(-top, top, (outputs, depth))
    multipliers = rng.integers(-most, most, (outputs, -(-depth // group)))
    codes[0], multipliers[0] = -top, -most
    scales = (2.0 ** rng.uniform(20, 31, outputs)).astype(np.int64)
    scales[0] = 2**31 - 1
    weights = ops.BlockWeights(
        *ops.BlockWeights.packing(codes, multipliers, bits, group), scales, bits, depth
    )
    return weights, codes * multipliers.repeat(group, 1)[:, :depth]


def block_matmul(weights, shift):
    return ops.BlockMatMul(weights, shift, (2**31 - 1) // weights.largest - weights.depth)


def wide_model(kind, seed):
    rng, tokens = np.random.default_rng(seed), dims.symbol("tokens", PIECE)
    shared, group, depth = (int(rng.choice(x)) for x in ([1, 2], [1, 3, 7], [6, 16, 34, 64]))
    width = shared * group * depth if kind == "attention" else int(rng.choice([5, 32, 77, 150]))
    ids = Value(ops.Input("ids", (tokens,), 0, width - 1))
    positions = Value(ops.Input("positions", (tokens,), 0, CONTEXT - 1))
    wanted = Value(ops.Input("wanted", (dims.symbol("outputs", PIECE),), 0, PIECE - 1))

    def picked(*shape, limit=LIMIT):
        return Value(ops.Gather(0), ops.constant(rows(rng, width, shape, limit)), ids)

    if kind == "block_matmul":
        depth = int(rng.choice([3, 64, 100, 777, 2500]))
        y = Value(block_matmul(block_weights(rng, width, depth)[0], int(rng.integers(-8, 20))), picked(depth))
    elif kind == "block_gather":
        y = Value(ops.BlockGather(block_weights(rng, width, width)[0], int(rng.integers(20))), ids)
    elif kind == "normalize":
        epsilon = int(rng.choice([0, 1000, 2**60]))
        y = Value(
            ops.Normalize(rows(rng, 6, [width], LIMIT)[4 + seed % 2], epsilon, bool(seed // 2 % 2)),
            picked(width),
        )
    else:
        keys, values = (
            Value(ops.Cache(CONTEXT, role), picked(shared, depth, limit=2**15 - 1), positions)
            for role in ("keys", "values")
        )
        window = int(rng.choice([1, 50, 150, CONTEXT, CONTEXT]))
        y = Value(ops.Attention(window), picked(shared * group, depth), keys, values, positions)
        y = Value(ops.Reshape((tokens, width)), y)
    program = Program.computing({"logits": Value(ops.Gather(0), y, wanted)}, [ids, positions, wanted])
    return Model(program, *ports_of(program), language=Language("{}"))
