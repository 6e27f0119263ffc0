"""Reading a quantizer's decisions back from its program: each tensor's rounding, each product's weights."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from intone import channels
from intone.channels import Array
from intone.encoding import Encoding
from intone.frontend import Graph, Node, Tensor
from intone.frontend.graph import PRODUCTS
from intone.ir import Program, Value, ops
from intone.plan import Rounding

_LEAST_LIKENESS = 0.3  # the cosine between float weights and their rounded form; unrelated ones have about 0


@dataclass(frozen=True)
class Product:
    """`scale * sum(codes * input codes) + offset`, for each output."""

    codes: Array  # [outputs, channels of a group, *kernel]
    scale: Array
    offset: Array


@dataclass(frozen=True)
class Recovered:
    roundings: dict[Tensor, Rounding]
    reads: dict[Node, Rounding]  # what each product's input arrives as
    products: dict[Node, Product]
    unlike: list[Node]  # products whose weights in the program are not theirs
    by_rows: bool  # some inputs of products had a scale for each row


def recover(graph: Graph, program: Program) -> Recovered:
    holders: dict[str, list[Value]] = defaultdict(list)
    sums: dict[str, list[Value]] = defaultdict(list)
    for value in program.values:
        if value.origin.tensor and value.origin.encoding:
            holders[value.origin.tensor].append(value)
        if isinstance(value.op, ops.Conv | ops.MatMul) and ops.data_of(value.inputs[1]) is not None:
            sums[value.origin.node].append(value)
    roundings = {}
    for tensor in graph.users:
        rounded = [x for x in holders[tensor.name] if isinstance(x.op, ops.Input | ops.Requantize)]
        narrow = min(rounded, key=lambda x: x.dtype.itemsize, default=None)
        if narrow and tensor not in graph.integers and (own := _rounding(narrow, tensor)):
            roundings[tensor] = own
    reads, products, unlike, by_rows = {}, {}, [], False
    for node in graph.nodes:
        if node.op not in PRODUCTS or len(sums[node.name]) != 1:
            continue
        (total,), x = sums[node.name], node.inputs[0]
        terms = _before_rows(total.inputs[0])
        read = _rounding(terms, x, node.op == "Conv")
        result = _result(total, node, program)
        if read and result:
            by_rows |= terms is not total.inputs[0]
            if product := _product(node, total, read.encoding, result):
                reads[node], products[node] = read, product
            else:
                unlike.append(node)
    return Recovered(roundings, reads, products, unlike, by_rows)


def _rounding(value: Value, tensor: Tensor, is_channels_last: bool = False) -> Rounding | None:
    """In the tensor's layout."""
    encoding, axes = _encoding(value), value.origin.axes
    axes = (0, *range(2, value.rank), 1) if is_channels_last else axes
    if encoding and axes:
        encoding = encoding.moved(lambda array: channels.transposed(array, np.argsort(axes).tolist()))
    if not encoding or not encoding.describes(tensor.shape) or value.dtype.itemsize > 2:
        return None
    return Rounding(encoding, value.range.least, value.range.most)


def _encoding(value: Value) -> Encoding | None:
    """A movement that a pass added has none of its own."""
    op = value.op
    if value.origin.encoding or not isinstance(op, ops.Movement):
        return value.origin.encoding
    before = _encoding(value.inputs[0])
    return before and before.moved(lambda array: op.forward(array, value.inputs))


def _before_rows(terms: Value) -> Value:
    """The codes with a static encoding, from which a product's terms come by a scale for each row."""
    value = terms
    while not value.origin.encoding and isinstance(value.op, ops.Elementwise):
        value = next((x for x in value.inputs if x.shape == value.shape), terms)
        if value is terms:
            break
    return value


def _result(total: Value, node: Node, program: Program) -> Encoding | None:
    """The encoding of the sums, or of the first value of this node after them that has one."""
    value = total
    while not value.origin.encoding:
        later = [user for user in program.users[value] if user.origin.node == node.name]
        if not later:
            return None
        value = later[0]
    return value.origin.encoding


def _product(node: Node, total: Value, reads: Encoding, result: Encoding) -> Product | None:
    data, reals = ops.data_of(total.inputs[1]), node.inputs[1].constant
    assert data is not None
    codes, reals = (np.moveaxis(data, -1, 1), reals) if node.op == "Conv" else (data.T, reals.T)
    if codes.shape != reals.shape:
        return None
    scale, zero_point = (channels.spread(x, len(codes)) for x in (result.scale, result.zero_point))
    rounded = codes * for_weights(reads.scale, node, codes) ** -1 * scale.reshape(-1, *[1] * (codes.ndim - 1))
    norms = float(np.linalg.norm(rounded)), float(np.linalg.norm(reals))
    if not all(norms):
        return Product(codes, scale, -scale * zero_point)
    if np.vdot(rounded, reals) < _LEAST_LIKENESS * norms[0] * norms[1]:
        return None
    # Sums of rows with their own scales are shifted right before they get an encoding.
    power = 1.0 if total.origin.encoding else 2.0 ** np.rint(np.log2(norms[1] / norms[0]))
    return Product(codes, scale * power, -scale * zero_point)


def for_weights(per_input: Array, node: Node, codes: Array) -> Array:
    """A per-channel array of a product's input, laid out to broadcast against its codes."""
    groups, (outputs, depth) = node.attributes.get("group", 1), codes.shape[:2]
    rows = channels.spread(per_input, groups * depth).reshape(groups, depth)
    return (rows.repeat(outputs // groups, 0) if groups > 1 else rows).reshape(
        -1, depth, *[1] * (codes.ndim - 2)
    )
