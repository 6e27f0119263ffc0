"""Reading a quantizer's decisions back from its program: each tensor's rounding, each product's weights."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.errors import IntoneError
from intone.graph import AnyNode, Graph, Tensor
from intone.graph import ops as real
from intone.ir import Program, Value, ops
from intone.quantization.calibration.im2col import GemmNode, weight_matrix
from intone.quantization.plan import Embedding, PerTokenScale, QParams, Weights, for_matrix

_LEAST_LIKENESS = 0.3  # the cosine between float weights and their rounded form; unrelated ones have about 0


@dataclass(frozen=True)
class Recovered:
    qparams: dict[Tensor, QParams]
    weights: dict[AnyNode, Weights]
    embeddings: dict[AnyNode, Embedding]


def recover(graph: Graph, program: Program, original: Path) -> Recovered:
    """Leaves out what has a form that it does not know, such as the weights inside a recurrence."""
    holders, made = defaultdict[str, list[Value]](list), defaultdict[str, list[Value]](list)
    for value in program.values:
        made[value.origin.node].append(value)
        if value.origin.tensor and value.origin.encoding:
            holders[value.origin.tensor].append(value)
    qparams = {}
    for tensor in graph.users:
        rounded = [x for x in holders[tensor.name] if _rounds_for_all(x, program)]
        narrow = min(rounded, key=lambda x: x.dtype.itemsize, default=None)
        if narrow and tensor not in graph.integers and (own := _rounding(narrow, tensor, narrow.origin.axes)):
            qparams[tensor] = own
    products = graph.of(real.Gemm)
    namesakes, passed = Counter(node.name for node in products), Counter[str]()
    weights: dict[AnyNode, Weights] = {}
    for node in products:
        totals = [x for x in made[node.name] if x.op.is_product and ops.data_of(x.inputs[1]) is not None]
        if namesakes[node.name] > 1:  # parts of one node of the original, such as an LSTM's directions
            totals = [totals[passed[node.name]]] if len(totals) == namesakes[node.name] else []
            passed[node.name] += 1
        if totals and (found := _weights(node, totals, program)):
            if _is_like(node, found):
                weights[node] = found
            elif namesakes[node.name] == 1:
                raise IntoneError(
                    f'{original} is not the model that was quantized: "{node.name}" has other weights.'
                )
    tables = {
        node: _table(node, made[node.name]) for node in graph.nodes if isinstance(node.op, real.Embedding)
    }
    return Recovered(qparams, weights, {node: own for node, own in tables.items() if own})


def _rounds_for_all(value: Value, program: Program) -> bool:
    """Not so a requantize that was hoisted from further on, and which the tensor's other readers pass by."""
    if not isinstance(value.op, ops.Requantize):
        return isinstance(value.op, ops.Input)
    (source,) = value.inputs
    is_passed_by = any(not isinstance(user.op, ops.Requantize) for user in program.users[source])
    return not (is_passed_by and source.origin.tensor == value.origin.tensor)


def _rounding(value: Value, tensor: Tensor, axes: Sequence[int] | None) -> QParams | None:
    """In the tensor's layout. The value is the tensor transposed by `axes`."""
    encoding = _encoding(value)
    if encoding and axes:
        encoding = encoding.moved(lambda array: channels.transposed(array, np.argsort(axes).tolist()))
    if not encoding or not encoding.describes(tensor.shape) or value.dtype.itemsize > 2:
        return None
    return QParams(encoding, value.range.least, value.range.most)


def _encoding(value: Value) -> Encoding | None:
    """A movement that a pass added has none of its own."""
    op = value.op
    if value.origin.encoding or not isinstance(op, ops.Movement):
        return value.origin.encoding
    before = _encoding(value.inputs[0])
    return before and before.moved(lambda array: op.forward(array, value.inputs))


def _reads(node: AnyNode, total: Value, is_sliced: bool) -> QParams | None:
    """What a product's input arrives as, before any slices are cut and any rows are scaled."""
    terms = total.inputs[0]
    while is_sliced and not terms.origin.encoding and isinstance(terms.op, ops.Reshape | ops.Slice):
        terms = terms.inputs[0]
    value = terms
    while not value.origin.encoding and isinstance(value.op, ops.Elementwise):
        earlier = [x for x in value.inputs if x.shape == value.shape]
        if not earlier or isinstance(value.op, ops.Requantize):
            return None
        value = earlier[0]
    axes = (0, *range(2, value.rank), 1) if isinstance(node.op, real.Conv) else None
    rounding, levels = _rounding(value, node.inputs[0], axes), terms.range.most
    if rounding is None or value is terms:
        return rounding
    return dataclasses.replace(rounding, rows=PerTokenScale(levels.bit_length(), symmetric=levels % 2 == 0))


def _weights(node: GemmNode, totals: Sequence[Value], program: Program) -> Weights | None:
    """`totals` has the sums of each slice of the channels."""
    groups, outputs, taps, depth = weight_matrix(node).shape
    reads, result = _reads(node, totals[0], len(totals) > 1), _result(totals[-1], program)
    slices = [np.asarray(ops.data_of(total.inputs[1])) for total in totals]
    slices = [
        x.reshape(groups, outputs, taps, -1) if isinstance(node.op, real.Conv) else x.T[None, :, None]
        for x in slices
    ]
    codes = np.concatenate(slices, -1)
    if not (reads and result and result.origin.encoding and codes.shape == (groups, outputs, taps, depth)):
        return None
    if (order := _order_of_terms(totals[0].inputs[0])) is not None:
        encoding = reads.encoding.moved(lambda array: array[..., order] if array.size > 1 else array)
        assert encoding is not None
        codes, reads = codes[..., order], dataclasses.replace(reads, encoding=encoding)
    linear, encoding = _linear(result, totals, groups * outputs), result.origin.encoding
    if linear is None:
        return None
    scale, zero_point = (channels.spread(x, groups * outputs) for x in (encoding.scale, encoding.zero_point))
    scales = (linear[:-1] * scale).T.reshape(groups, outputs, -1)
    span = max(int(np.ptp(x.astype(np.int32), (2, 3)).max()) for x in slices)
    offset = scale * (linear[-1] - zero_point)
    weights = Weights(reads, codes, scales, slices[0].shape[-1], offset, max(span.bit_length(), 2))
    zeros = for_matrix(reads.encoding.zero_point, codes)
    return dataclasses.replace(weights, bias=offset + (weights.per_code() * zeros).sum((2, 3)).ravel())


def _order_of_terms(terms: Value) -> Array | None:
    """Where each term went, if the layout pass flattened a tensor with its channels last."""
    if not isinstance(terms.op, ops.Reshape) or terms.origin.encoding or terms.rank != 2:
        return None
    source = terms.inputs[0]
    if not source.origin.axes or not dims.is_fixed(source.shape[1:]):
        return None
    places = np.arange(dims.most(terms.shape[1])).reshape(1, *dims.fixed(source.shape[1:]))
    return places.transpose(np.argsort(source.origin.axes)).ravel()


def _result(total: Value, program: Program) -> Value | None:
    """The sums, or the first value of their node after them that has an encoding."""
    value = total
    while not value.origin.encoding:
        later = [user for user in program.users[value] if user.origin.node == total.origin.node]
        if not later:
            return None
        value = later[0]
    return value


def _linear(value: Value, totals: Sequence[Value], outputs: int) -> Array | None:
    """A factor for each of the sums and a constant, as [sums + 1, outputs]. None if it has none of the sums.

    QParams is left out, and so is what makes up for a border or undoes a row's own scale.
    """
    one = np.eye(len(totals) + 1)[..., None] * np.ones(outputs)
    if value in totals:
        return np.asarray(one[totals.index(value)])
    if value.origin.node != totals[0].origin.node or not isinstance(
        value.op, ops.Elementwise | ops.Transpose
    ):
        return None
    found = [own for x in value.inputs if (own := _linear(x, totals, outputs)) is not None]
    if not found:
        return None

    def each(numbers: Array) -> Array:
        return channels.spread(numbers.astype(np.float64), outputs)

    x, op, data = np.sum(found, axis=0), value.op, ops.data_of(value.inputs[-1])
    if isinstance(op, ops.Requantize):
        scaled = (x - one[-1] * each(op.origin)) * each(op.multiplier) + one[-1] * each(op.offset)
        return np.asarray(scaled / 2 ** each(op.shift) + one[-1] * each(op.zero_point))
    if data is not None and isinstance(op, ops.Shift):
        return np.asarray(x * 2 ** (each(data) if op.direction == "left" else -each(data)))
    return np.asarray(x * each(data) if data is not None and isinstance(op, ops.Mul) else x)


def _is_like(node: GemmNode, weights: Weights) -> bool:
    rounded, reals = weights.per_code() / weights.input_scale, weight_matrix(node)
    return bool(np.vdot(rounded, reals) >= _LEAST_LIKENESS * np.linalg.norm(rounded) * np.linalg.norm(reals))


def _table(node: AnyNode, values: Sequence[Value]) -> Embedding | None:
    rows, width = node.inputs[1].largest
    gathered = (ops.data_of(x.inputs[0]) for x in values if isinstance(x.op, ops.Gather))
    tables = {x.shape: x for x in gathered if x is not None}
    result = next((x for x in values if x.origin.encoding and not isinstance(x.op, ops.Requantize)), None)
    if (rows, width) not in tables or not (result and result.origin.encoding):
        return None
    factor = ops.data_of(result.inputs[-1]) if isinstance(result.op, ops.Mul) else np.ones(1)
    codes, factors = tables[rows, width], tables[rows, 1] if factor is None else factor.reshape(1, 1)
    bits = int(np.abs(codes.astype(np.int32)).max()).bit_length() + 1
    return Embedding(codes, factors, channels.spread(result.origin.encoding.scale, width), bits)
