"""Kernels that go row by row: elementwise work, reductions, and products of two variables."""

from collections.abc import Sequence
from dataclasses import dataclass

from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Group
from intone.codegen.kernels.dynamic_gemm import DynamicGemm, Product, dynamic_gemm, tile_rows
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.scalars import BLOCK, CHANNEL, ROW, Scalar, Size, counter
from intone.codegen.vectors import INTERLEAVED, Assign, Variable, Vector, call, load, reducer, width_of
from intone.core import dims
from intone.ir import Value, ops

_MOST_BLOCK_ROWS = 18


@dataclass(frozen=True)
class Reduction:
    """`start`, and then `step` inside loops of these sizes."""

    loops: Sequence[Size]
    start: Assign
    step: Assign


@dataclass(frozen=True)
class Stage:
    """What one group does to a block of rows."""

    channels: Size
    epilogue: Epilogue
    interleaves: bool
    acc: Vector | None  # what the epilogue starts from, unless the reduction leaves it there
    reduction: Reduction | None  # for each vector
    gemm: DynamicGemm | None  # for the whole block


def rows_kernel(inner: Sequence[Value], build: Builder) -> Kernel:
    """`inner` are the values that never leave the kernel."""
    chain = build.chain
    leading, anchors = chain[0].shape[:-1], [group.anchor for group in chain if group.anchor]
    strides = {value: _stride(dims.most(value.shape[-1]), build) for value in inner}
    row_bytes = sum(stride * value.dtype.itemsize for value, stride in strides.items())
    has_product = any(isinstance(anchor.op, ops.MatMul) for anchor in anchors)
    unit = tile_rows(build) if has_product else 1
    # A product reads its right side once for each block.
    room = build.target.memory.chain_bytes * (2 if has_product else 1)
    block = max(1, min(room // max(row_bytes, 1), _MOST_BLOCK_ROWS) // unit) * unit
    for value, stride in strides.items():
        build.keep_in_scratch(value, block, stride)
    stages = [_stage(group, block, build) for group in chain]
    by_columns = len(chain) == 1 and dims.capacity(leading) == 1 and stages[0].interleaves and not has_product
    context = {
        "by_columns": by_columns,
        "stages": stages,
        "block": block,
        "interleaved": INTERLEAVED,
        "rows": build.size(leading),
        "height": build.size(leading[-1:]) if has_product else None,
    }
    kind = " ".join(dict.fromkeys(anchor.op.name for anchor in anchors)) or "map"
    cycles = sum(anchor.cost_at(build.lengths) for anchor in anchors)
    for group, stage in zip(chain, stages, strict=True):
        cycles += build.typical(group.shape) * len(stage.epilogue.statements)
    pieces = _runs(chain[0], build) if by_columns else build.size(leading)
    threads = build.shares(cycles / build.target.lanes, chain[0].shape, pieces)
    return Kernel(kind, "rows.c.j2", context, build, threads, block)


def _stride(count: int, build: Builder) -> int:
    """Whole vectors, so that no load or store has to mind the end of a row."""
    return 1 if count == 1 else build.vectors(count) * build.target.lanes


def _runs(group: Group, build: Builder) -> int:
    """Of interleaved vectors in a row."""
    return dims.most(group.shape[-1]) // (INTERLEAVED * build.target.lanes) if build.target.lanes > 1 else 0


def _stage(group: Group, block: int, build: Builder) -> Stage:
    anchor, acc, reduction, gemm = group.anchor, None, None, None
    width = width_of(anchor.range, *(x.range for x in anchor.inputs)) if anchor else 32
    if anchor and isinstance(anchor.op, ops.Reduce):
        reduction, acc = _reduce(anchor, anchor.op, width, build)
    elif anchor:
        product = Product.of(anchor, build)
        if gemm := dynamic_gemm(anchor, product, block, build):
            acc = load(gemm.sums, (ROW - BLOCK) * gemm.sums.stride + CHANNEL)
        else:
            left = call("splat", width, product.left.element(product.left_start + counter(0)))
            right = load(product.right, product.right_start + counter(0) * product.outputs + CHANNEL)
            reduction = _of_vectors("sum", [product.depth], call("mul", width, left, right))
    epilogue = Epilogue(group, build, width)
    gains = epilogue.has_lookup or epilogue.has_long_product
    if anchor and reduction:  # down the rows, several vectors use all of each cache line
        gains = isinstance(anchor.op, ops.Reduce) and not acc
    interleaves = gains and _runs(group, build) > 0
    return Stage(build.size(group.shape[-1:]), epilogue, interleaves, acc, reduction, gemm)


def _of_vectors(kind: str, loops: Sequence[Size], term: Vector) -> Reduction:
    acc, (combine, first) = Variable("acc", term.width), reducer(kind, term.width)
    return Reduction(loops, Assign(acc, first), Assign(acc, call(combine, term.width, acc, term), False))


def _reduce(value: Value, op: ops.Reduce, width: int, build: Builder) -> tuple[Reduction, Vector | None]:
    x = value.inputs[0]
    source, axes = build.read(x), [axis for axis in op.axes if x.shape[axis] != 1]
    start = build.row_start(source, x.shape, value.shape[:-1])
    loops = [build.size([x.shape[axis]]) for axis in axes]
    at = sum((counter(depth) * build.size(x.shape[axis + 1 :]) for depth, axis in enumerate(axes)), start)
    if x.rank - 1 not in axes:
        return _of_vectors(op.kind, loops, load(source, at + CHANNEL, width)), None
    # Along a row, the compiler vectorizes. An extreme keeps its input's type, of which more fit a vector.
    is_sum = op.kind == "sum"
    total = Variable("total", width, f"int{width}_t" if is_sum else source.ctype)
    step = Scalar("+" if is_sum else op.kind.upper() + "({}, {})", (total.name, source.element(at)))
    first = Assign(total, 0 if is_sum else source.element(start))
    return Reduction(loops, first, Assign(total, step, False)), call("splat", width, total)
