"""A plan as a model's file keeps it, so that reports and exports need not guess it from the program.

It names the original's tensors, and refers to the program's constants for the weights.
"""

import itertools
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.errors import IntoneError
from intone.graph import AnyNode, Graph, Tensor
from intone.importers.tflite.file import is_tflite
from intone.ir import Program, ops
from intone.model import Model
from intone.model import format as wire
from intone.quantization.original import graph_of, source_of
from intone.quantization.plan import REALS, Embedding, PerTokenScale, Plan, QParams, Weights
from intone.quantization.points import find_points
from intone.quantization.simulate import with_weights


def saved(plan: Plan, program: Program, digest: str) -> wire.Plan:
    keys, constants = _keys(plan.graph), _Constants(program)

    def weights(node: AnyNode, x: Weights) -> wire.Weights:
        codes = constants.find(node, x.codes.reshape(-1, *x.codes.shape[2:]))
        reads = _written(x.reads) if node in plan.weights else None
        return wire.Weights(codes, _reals(x.scales), x.width, _reals(x.bias), x.bits, reads)

    def table(node: AnyNode, x: Embedding) -> wire.Table:
        codes = constants.find(node, x.codes.T[:, None])
        return wire.Table(codes, x.factors.view(wire.IntArray), _reals(x.scales), x.bits)

    return wire.Plan(
        digest,
        {keys[x]: _written(qparams) for x, qparams in plan.qparams.items()},
        {name: _written(qparams) for name, qparams in plan.outputs.items()},
        {keys[node.output]: weights(node, x) for node, x in {**plan.weights, **plan.real_weights}.items()},
        {keys[node.output]: table(node, x) for node, x in plan.embeddings.items()},
    )


def plan_of(model: Model, original: Path) -> Plan:
    """On the float graph of the model's original. It has what a simulation needs, and cannot be lowered."""
    again = "Quantize the original again, with the same options."
    if model.plan is None and is_tflite(original):
        raise IntoneError(
            f"the model keeps the roundings of a quantized .tflite file such as {original}. intone chose "
            "none, so it has none to measure, restore or write as QDQ. Compare the two with `intone eval`, "
            "or quantize the float model."
        )
    if model.plan is None:
        raise IntoneError(
            f"the model's file is of format 1, which does not say how it was quantized. {again}"
        )
    source = source_of(model, original)
    if source.digest() != model.plan.source:
        raise IntoneError(f"{original} is not the model that was quantized: it has other weights or nodes.")
    graph = graph_of(model, source)
    try:
        return _restored(model.plan, graph, model.program)
    except (LookupError, ValueError, AssertionError):
        raise IntoneError(
            f"the model's plan does not fit {original} as this intone reads it. {again}"
        ) from None


def _restored(record: wire.Plan, graph: Graph, program: Program) -> Plan:
    tensors, constants, points = (
        {key: x for x, key in _keys(graph).items()},
        _Constants(program),
        find_points(graph),
    )
    weights, real_weights, embeddings = dict[AnyNode, Weights](), dict[AnyNode, Weights](), {}
    for key, x in record.weights.items():
        codes, scales = constants.read(x.codes), np.asarray(x.scales)
        codes, reads = (
            codes.reshape(*scales.shape[:2], *codes.shape[1:]),
            _read(x.reads) if x.reads else REALS,
        )
        rounded = Weights(reads, codes, scales, x.width, np.asarray(x.bias), x.bits)
        (weights if x.reads else real_weights)[graph.producers[tensors[key]]] = rounded
    for key, y in record.tables.items():
        codes = constants.read(y.codes)[:, 0].T
        embeddings[graph.producers[tensors[key]]] = Embedding(
            codes, np.asarray(y.factors), np.asarray(y.scales), y.bits
        )
    qparams = {points[tensors[key]].tensor: _read(x) for key, x in record.points.items()}
    outputs = {name: _read(x) for name, x in record.outputs.items()}
    plan = Plan(graph, qparams, weights, outputs, embeddings=embeddings, real_weights=real_weights)
    fits = all(x.encoding.describes(tensor.shape) for tensor, x in qparams.items())
    if not fits or any(with_weights(node, x).shapes != node.shapes for node, x in plan.rounded.items()):
        raise ValueError
    return plan


def _keys(graph: Graph) -> dict[Tensor, str]:
    """A tensor's name in the original, or else its node's with a count."""
    keys, counts = {}, Counter[str]()
    for tensor in graph.users:
        name = tensor.name or f"{graph.producers[tensor].name}:"
        keys[tensor] = f"{name}#{counts[name]}" if counts[name] else name
        counts[name] += 1
    return keys


def _reals(array: Array) -> wire.RealArray:
    return np.atleast_1d(array).astype(np.float64).view(wire.RealArray)


def _written(x: QParams) -> wire.QParams:
    encoding = wire.Encoding(_reals(x.encoding.scale), _reals(x.encoding.zero_point))
    return wire.QParams(encoding, x.low, x.high, (x.rows.bits, x.rows.symmetric) if x.rows else None)


def _read(x: wire.QParams) -> QParams:
    encoding = Encoding(x.encoding.scale, x.encoding.zero_point)
    return QParams(encoding, x.low, x.high, rows=PerTokenScale(*x.per_token) if x.per_token else None)


class _Constants:
    """The program's weights and tables, each seen as [outputs, taps, channels]."""

    def __init__(self, program: Program) -> None:
        self._values = program.constants
        positions = {value: position for position, value in enumerate(self._values)}
        inner = (x for value in program.values if isinstance(value.op, ops.Scan) for x in value.op.body)
        self._by_node = defaultdict[str, list[int]](list)
        for value in (*program.values, *inner):
            read = (
                value.inputs[1]
                if value.op.is_product
                else value.inputs[0]
                if isinstance(value.op, ops.Gather)
                else None
            )
            if read in positions and read.rank > 1:
                self._by_node[value.origin.node].append(positions[read])

    def find(self, node: AnyNode, codes: Array) -> wire.Codes:
        """Constants that hold these very codes, or else a copy of them."""
        candidates = self._by_node[node.name]
        for start, axis in itertools.product(range(len(candidates)), (2, 0)):
            ends = list(itertools.accumulate(self._matrix(x).size for x in candidates[start:]))
            parts = tuple(candidates[start : start + 1 + int(np.searchsorted(ends, codes.size))])
            others = {tuple(np.delete(self._matrix(x).shape, axis)) for x in parts}
            if codes.size not in ends or others != {tuple(np.delete(codes.shape, axis))}:
                continue
            if np.array_equal(found := self.read(wire.Codes(parts, axis)), codes):
                return wire.Codes(parts, axis)
            # The layout pass reorders the terms of a dense layer that reads a flattened image.
            order = np.empty(codes.shape[2], np.int64)
            order[_ranking(codes)] = _ranking(found)
            if np.array_equal(found[..., order], codes):
                return wire.Codes(parts, axis, order.view(wire.IntArray))
        return wire.Codes(data=codes.view(wire.IntArray))

    def read(self, codes: wire.Codes) -> Array:
        if codes.data is not None:
            return np.asarray(codes.data, np.int32)
        joined = np.concatenate(list(map(self._matrix, codes.constants)), codes.axis, dtype=np.int32)
        return joined if codes.order is None else joined[..., np.asarray(codes.order)]

    def _matrix(self, position: int) -> Array:
        data = np.asarray(ops.data_of(self._values[position]))
        return data.T[:, None] if data.ndim == 2 else data.reshape(len(data), -1, data.shape[-1])


def _ranking(codes: Array) -> Array:
    """Of the channels, by their codes."""
    return np.asarray(np.lexsort(codes.reshape(-1, codes.shape[2])))
