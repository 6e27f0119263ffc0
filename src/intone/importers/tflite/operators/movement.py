"""Operators that move values, and those that compute shapes."""

import numpy as np
from onnx_ir import Value

from intone.importers.tflite.node import Given, TfliteNode, require, translates
from intone.importers.tflite.operators.layers import CHANNELS_FIRST, CHANNELS_LAST

_SAME = {
    "SHAPE": "Shape",
    "RANGE": "Range",
    "TILE": "Tile",
    "BROADCAST_TO": "Expand",
    "GATHER_ND": "GatherND",
}
_END = 2**31 - 1  # past that of any axis


@translates(*_SAME)
def same(node: TfliteNode) -> Value:
    return node.emit(_SAME[node.operator.name], *node.inputs)


@translates("FILL")
def fill(node: TfliteNode) -> Value:
    return node.emit("Expand", node.input(1), node.input(0))


@translates("ZEROS_LIKE")
def zeros(node: TfliteNode) -> Value:
    return node.emit("Expand", node.like(0), node.emit("Shape", node.input(0)))


@translates("RESHAPE")
def reshape(node: TfliteNode) -> Value:
    if node.has(1) and node.rank(1) == 1:
        return node.emit("Reshape", node.input(0), node.input(1))
    return node.emit("Reshape", node.input(0), node.option("new_shape", 0) or node.operator.outputs[0].shape)


@translates("SQUEEZE")
def squeeze(node: TfliteNode) -> Value:
    ones = [axis for axis, size in enumerate(node.tensor(0).shape_signature) if size == 1]
    return _squeezed(node, node.input(0), list(node.option("squeeze_dims", ())) or ones)


def _squeezed(node: TfliteNode, x: Value, axes: list[int]) -> Value:
    return node.emit("Squeeze", x, axes) if axes else x


@translates("EXPAND_DIMS", limits="A constant axis.")
def expand(node: TfliteNode) -> Value:
    return node.emit("Unsqueeze", node.input(0), node.integers(1, "axis"))


@translates("TRANSPOSE", limits="A constant order.")
def transpose(node: TfliteNode) -> Value:
    order = [axis % node.rank() for axis in node.integers(1, "order")]
    require(sorted(order) == list(range(node.rank())), "its order is malformed")
    return node.input(0, order)


@translates("CONCATENATION", "PACK")
def concat(node: TfliteNode) -> Value:
    axis, is_stack = node.option("axis", 0), node.operator.name == "PACK"
    parts = [node.emit("Unsqueeze", x, [axis]) if is_stack else x for x in node.inputs]
    return node.activated(node.emit("Concat", *parts, axis=axis))


@translates("UNPACK")
def unpack(node: TfliteNode) -> list[Value]:
    axis, count = node.option("axis", 0), len(node.operator.outputs)
    parts = node.emit_all("Split", count, node.input(0), axis=axis, num_outputs=count)
    return [node.emit("Squeeze", part, [axis]) for part in parts]


@translates("SPLIT", limits="A constant axis.")
def split(node: TfliteNode) -> list[Value]:
    (axis,), count = node.integers(0, "axis"), len(node.operator.outputs)
    return node.emit_all("Split", count, node.input(1), axis=axis, num_outputs=count)


@translates("SPLIT_V", limits="A constant axis and constant sizes.")
def split_unevenly(node: TfliteNode) -> list[Value]:
    """The parts after a size of -1 count from the end."""
    sizes, axis = node.integers(1, "sizes"), node.integers(2, "axis")
    rest = sizes.index(-1) if -1 in sizes else len(sizes)
    ends = [sum(sizes[:i]) if i <= rest else -sum(sizes[i:]) or _END for i in range(len(sizes) + 1)]
    return [node.emit("Slice", node.input(0), [ends[i]], [ends[i + 1]], axis) for i in range(len(sizes))]


@translates("SLICE")
def slice_(node: TfliteNode) -> Value:
    x, starts, sizes = node.inputs
    ends = node.emit("Where", node.emit("Less", sizes, 0), _END, node.emit("Add", starts, sizes))
    return node.emit("Slice", x, starts, ends)


@translates("STRIDED_SLICE", limits="Constant strides. No ellipsis and no new axes.")
def strided_slice(node: TfliteNode) -> Value:
    require(not node.option("ellipsis_mask", 0), "its ellipsis is not supported")
    require(not node.option("new_axis_mask", 0), "its new axes are not supported")
    axes = np.arange(len(strides := np.array(node.integers(3, "strides"))))
    from_first, to_last, dropped = (
        (node.option(f"{name}_mask", 0) >> axes & 1).astype(bool) for name in ("begin", "end", "shrink_axis")
    )
    strides = np.where(dropped, 1, strides)

    def replaced(where: np.ndarray, by: Given, given: Value) -> Value:
        return node.emit("Where", where, by, given) if where.any() else given

    starts = replaced(from_first, np.where(strides > 0, 0, _END), node.input(1))
    ends = node.emit("Add", node.input(1), node.input(2)) if node.option("offset", False) else node.input(2)
    ends = replaced(to_last, np.where(strides > 0, _END, -_END), ends)
    if dropped.any():
        after = node.emit("Where", node.emit("Equal", starts, -1), _END, node.emit("Add", starts, 1))
        ends = replaced(dropped, after, ends)
    y = node.emit("Slice", node.input(0), starts, ends, axes, strides)
    return _squeezed(node, y, axes[dropped].tolist())


@translates("REVERSE_V2", limits="Constant axes.")
def reverse(node: TfliteNode) -> Value:
    count = len(axes := node.integers(1, "axes"))
    return node.emit("Slice", node.input(0), [-1] * count, [-_END] * count, axes, [-1] * count)


@translates("GATHER", limits="No batch_dims.")
def gather(node: TfliteNode) -> Value:
    require(not node.option("batch_dims", 0), "its batch_dims are not supported")
    return node.emit("Gather", *node.inputs, axis=node.option("axis", 0))


@translates("EMBEDDING_LOOKUP")
def embedding(node: TfliteNode) -> Value:
    return node.emit("Gather", node.input(1), node.input(0))


@translates("PAD", "PADV2", limits="A constant value.")
def pad(node: TfliteNode) -> Value:
    value = node.numbers(2, "value").reshape(()) if node.has(2) else None
    if node.rank() != 4 or node.tensor(1).data is None:
        return node.emit("Pad", node.input(0), node.emit("Reshape", node.input(1, (1, 0)), [-1]), value)
    # In the layout of a convolution, which can then take it in.
    amounts = node.numbers(1, "amounts")[list(CHANNELS_FIRST)].T.ravel()
    return node.transpose(node.emit("Pad", node.input(0, CHANNELS_FIRST), amounts, value), CHANNELS_LAST)


@translates("MIRROR_PAD", limits="Constant amounts.")
def mirror_pad(node: TfliteNode) -> Value:
    x, skip = node.input(0), ("SYMMETRIC", "REFLECT").index(node.option("mode", "REFLECT"))
    for axis, (before, after) in enumerate(node.numbers(1, "amounts").tolist()):
        size = node.tensor(0).shape_signature[axis]
        require(min(before, after) >= 0 and not 0 <= size < max(before, after) + skip, "it pads too much")
        head = (
            [node.emit("Slice", x, [before - 1 + skip], [0 if skip else -_END], [axis], [-1])]
            if before
            else []
        )
        tail = [node.emit("Slice", x, [-1 - skip], [-1 - skip - after], [axis], [-1])] if after else []
        x = node.emit("Concat", *head, x, *tail, axis=axis) if before or after else x
    return x


@translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: TfliteNode) -> Value:
    corners, centres = node.option("align_corners", False), node.option("half_pixel_centers", False)
    require(not (corners and centres), "it has both align_corners and half_pixel_centers")
    x = node.input(0, CHANNELS_FIRST)
    y = node.emit(
        "Resize",
        *(x, None, None, node.emit("Concat", node.emit("Shape", x, end=2), node.input(1), axis=0)),
        mode="linear" if node.operator.name == "RESIZE_BILINEAR" else "nearest",
        coordinate_transformation_mode="align_corners"
        if corners
        else "half_pixel"
        if centres
        else "asymmetric",
        nearest_mode="round_prefer_ceil" if corners or centres else "floor",
    )
    return node.transpose(y, CHANNELS_LAST)


@translates("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def blocks(node: TfliteNode) -> Value:
    kind = "SpaceToDepth" if node.operator.name == "SPACE_TO_DEPTH" else "DepthToSpace"
    require(node.option("block_size") > 0, "its block size is malformed")
    y = node.emit(kind, node.input(0, CHANNELS_FIRST), blocksize=node.option("block_size"))
    return node.transpose(y, CHANNELS_LAST)


@translates(
    "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", limits="Constant blocks, and fixed sizes besides the batch."
)
def blocks_in_batch(node: TfliteNode) -> Value:
    block, sizes = node.integers(1, "blocks"), node.tensor(0).shape_signature[1:]
    require(min(sizes) > 0, "only its batch may be open")
    n, x = len(block), node.input(0)
    axes, amounts, rest = range(1, n + 1), node.numbers(2, "amounts").reshape(n, 2), sizes[n:]
    # From [batch, size 1, block 1, size 2, block 2, ...] to [blocks, batch, sizes, ...].
    order = [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n, 2), *range(2 * n + 1, 2 * n + 1 + len(rest))]
    if node.operator.name == "SPACE_TO_BATCH_ND":
        space = [
            int(size + pair.sum()) // step for size, pair, step in zip(sizes, amounts, block, strict=False)
        ]
        x = node.emit("Pad", x, amounts.T.ravel(), None, axes)
        x = node.emit("Reshape", x, [0, *np.stack([space, block], 1).ravel(), *rest])
        return node.emit("Reshape", node.transpose(x, order), [-1, *space, *rest])
    x = node.transpose(node.emit("Reshape", x, [*block, -1, *sizes]), np.argsort(order).tolist())
    whole = np.multiply(sizes[:n], block)
    x = node.emit("Reshape", x, [0, *whole, *rest])
    return node.emit("Slice", x, amounts[:, 0], whole - amounts[:, 1], axes)
