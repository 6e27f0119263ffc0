"""What a model holds, and what a run of it costs."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone.codegen import emit, skipping
from intone.core.dims import format_shape
from intone.core.encoding import Encoding
from intone.ir import Value, ops
from intone.ir.text import type_name
from intone.model import Model, Port
from intone.model.cost import batch_of, bytes_at, cost_of
from intone.runtime.processor import pick_target


@dataclass(frozen=True)
class Scales:
    """An encoding in brief: the least and the greatest of its numbers."""

    scale: tuple[float, float]
    zero_point: tuple[float, float]
    axis: int | None

    @staticmethod
    def of(encoding: Encoding) -> "Scales":
        scale, zero_point = ((float(x.min()), float(x.max())) for x in (encoding.scale, encoding.zero_point))
        return Scales(scale, zero_point, encoding.axis)


@dataclass(frozen=True)
class PortFacts:
    name: str
    shape: str
    dtype: str
    codes: str
    range: tuple[int, int]
    encoding: Scales


@dataclass(frozen=True)
class LayerFacts:
    """One kernel: a product or a reduction, and what is fused into it."""

    node: str
    operators: list[str]
    codes: str  # the type and the shape of its result
    accumulator: tuple[int, int] | None  # the proven range of its product
    range: tuple[int, int]
    encoding: Scales | None
    operations: int
    constant_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class ModelFacts:
    inputs: list[PortFacts]
    outputs: list[PortFacts]
    layers: list[LayerFacts]
    target: str
    arena_bytes: int
    scratch_bytes: int  # for each thread
    constant_bytes: int
    multiply_accumulates: int
    operations: int  # those and all others
    bytes: int  # of every result, as if no operators were fused
    samples: int  # in the call that these figures are for
    lengths: dict[str, int]  # of each open dimension in it
    guards: list[str]  # what a run needs of those


def inspect_model(model: Model, shapes: Any = None) -> ModelFacts:
    program, target = model.program, pick_target(None)
    batch = batch_of(program, model.inputs, shapes)
    emitted, cost = emit(program, target), cost_of(program, batch)
    lengths, layers = dict(batch.lengths), []
    if mask := skipping.trimmed(program)[1]:  # as if nothing were padding
        lengths[skipping.TOKENS] = mask.length(lengths)
    for call in emitted.calls:
        first, last = call.values[0], call.values[-1]
        bodies = (x for value in call.values if isinstance(value.op, ops.Scan) for x in value.op.body)
        read = (x for value in (*call.values, *bodies) for x in value.inputs)
        constants = {x for x in read if isinstance(x.op, ops.Constant)}
        layers.append(
            LayerFacts(
                call.node,
                [value.op.name for value in call.values],
                _codes(last),
                _range(first) if first.op.is_product else None,
                _range(last),
                Scales.of(last.origin.encoding) if last.origin.encoding else None,
                batch.count * sum(value.cost_at(lengths) for value in call.values),
                sum(x.nbytes for x in constants)
                + (first.op.weights.nbytes if isinstance(first.op, ops.Blocked) else 0),
                batch.count * bytes_at(last, lengths),
            )
        )
    return ModelFacts(
        [_port(port, program.inputs[port.name]) for port in model.inputs],
        [_port(port, program.outputs[port.name]) for port in model.outputs],
        layers,
        target.name,
        emitted.arena_bytes,
        emitted.scratch_bytes,
        cost.constant_bytes,
        cost.multiply_accumulates,
        cost.operations,
        cost.bytes,
        batch.count,
        dict(batch.lengths),
        [guard.text for guard in program.guards],
    )


def _codes(value: Value) -> str:
    return type_name(value.dtype) + format_shape(value.shape)


def _range(value: Value) -> tuple[int, int]:
    return value.range.least, value.range.most


def _port(port: Port, value: Value) -> PortFacts:
    return PortFacts(
        port.name, port.describe(), port.dtype, _codes(value), _range(value), Scales.of(port.encoding)
    )


@dataclass(frozen=True)
class OperatorFacts:
    operator: str
    nodes: int
    refused: dict[str, str]  # why, by node


@dataclass(frozen=True)
class OnnxFacts:
    inputs: dict[str, tuple[int | str, ...] | None]
    operators: list[OperatorFacts]
    supported: bool


def inspect_onnx(path: Path) -> OnnxFacts:
    from intone.importers.onnx.labels import with_numbered_labels
    from intone.importers.onnx.load import survey
    from intone.importers.onnx.model import read_model
    from intone.importers.onnx.refusals import as_stated
    from intone.importers.onnx.walk import Refusal
    from intone.quantization.exact_import import fully_quantized
    from intone.quantization.tflite import refusals_of

    source = read_model(path)
    if exact := fully_quantized(path):
        refusals = [Refusal(x.label, x.name, reason) for x, reason in refusals_of(exact)]
    else:
        refusals = as_stated(source, survey(with_numbered_labels(source), source.shapes))
    counts = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in source.model.graph.all_nodes())
    counts = Counter(x.name for x in source.tflite.operators) if source.tflite else counts
    operators = [
        OperatorFacts(operator, count, {r.node: r.reason for r in refusals if r.operator == operator})
        for operator, count in sorted(counts.items())
    ]
    return OnnxFacts(source.shapes, operators, not refusals)
