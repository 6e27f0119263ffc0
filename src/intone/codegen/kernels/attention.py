"""Attention, and its caches. Those are kept as the panels that its products read.

Keys are [heads, positions / columns, depth / 2, columns, 2], and values are
[heads, depth / columns, positions / 2, columns, 2].
"""

from intone.codegen.kernels.kernel import Builder, Kernel
from intone.core import dims
from intone.core.exp2 import EXP2_TERMS
from intone.ir import Value, ops
from intone.ir.ops import attention

_MOST_COLUMNS = 32  # of a panel, on any target
_TYPICAL_POSITIONS = 256  # that a token sees


def _padded(cache: Value) -> dict[str, int]:
    length, heads, depth = dims.fixed(cache.shape)
    return {
        "positions": length + -length % attention.SPAN,
        "heads": heads,
        "depth": depth,
        "width": depth + -depth % _MOST_COLUMNS,
    }


def cache_bytes(cache: Value) -> int:
    sizes = _padded(cache)
    return 2 * sizes["positions"] * sizes["heads"] * sizes["width"]


def cache_kernel(value: Value, op: ops.Cache, build: Builder) -> Kernel:
    rows, positions = value.inputs
    tensors = {"x": build.read(rows), "at": build.read(positions), "cache": build.write(value)}
    context = {**_padded(value), **tensors, "role": op.role, "tokens": build.size(rows.shape[:1])}
    return Kernel(op.name, "cache.c.j2", context, build)


def attention_kernel(value: Value, op: ops.Attention, build: Builder) -> Kernel:
    queries, keys, values, positions = map(build.read, value.inputs)
    sizes, tokens = _padded(value.inputs[1]), build.size(value.shape[:1])
    group = dims.most(value.shape[1]) // sizes["heads"]
    height = 3 * (build.target.isa.accumulators // 2)  # rows that pass a panel while it is in the first cache
    context = {
        **sizes,
        "queries": queries,
        "keys": keys,
        "values": values,
        "at": positions,
        "y": build.write(value),
        "tokens": tokens,
        "group": group,
        "height": height,
        "window": op.window,
        "op": attention,
        "EXP2_TERMS": EXP2_TERMS,
        "codes": build.scratch("codes", "int16", height, sizes["depth"]),
        "scores": build.scratch("scores", "int32", height, sizes["positions"] + 16),
        "shares": build.scratch("shares", "int16", height, attention.SPAN),
        "sums": build.scratch("sums", "int32", height, sizes["width"]),
        "mixed": build.scratch("mixed", "int64", height, sizes["width"]),
    }
    tiles = (tokens * group + height - 1) // height * sizes["heads"]
    cycles = build.typical(value.shape) * min(op.window, _TYPICAL_POSITIONS) / 4
    return Kernel(op.name, "attention.c.j2", context, build, build.shares(cycles, value.shape, tiles))
