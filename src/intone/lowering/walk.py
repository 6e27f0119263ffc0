"""Walking the graph with the rules."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import cast

import numpy as np

from intone.core.dims import Lengths
from intone.core.dtypes import DType
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Graph, Tensor, Terminal
from intone.graph import ops as real
from intone.ir import Origin, Program, Value, ops, passes
from intone.lowering import rules  # noqa: F401  (registers them)
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import rule_for
from intone.model import Model, Port
from intone.model.ports import Masked
from intone.quantization.plan import Plan

log = logging.getLogger(__name__)

# These bring two operands to one scale, exactly if both have 1.
_ALIGNING = real.Add | real.Sub | real.Max | real.Min | real.Where


def lower(plan: Plan, typical: Lengths | None = None) -> Model:
    graph = plan.graph
    inputs = [_input(terminal, plan) for terminal in graph.inputs]
    tensors = {terminal.tensor: x for terminal, (_, _, x) in zip(graph.inputs, inputs, strict=True)}
    unrounded, order = dict(tensors), [value for _, value, _ in inputs]
    for node in graph.nodes:
        build = _builder(plan, node, tensors)
        variables = [tensors[x] for x in node.variables]
        is_whole = node.output in graph.integers and not build.is_prequantized
        if is_whole and isinstance(node.op, _ALIGNING) and len(variables) > 1:
            variables = [Quantized(build.whole(x), Encoding(1.0)) for x in variables]
        y = unrounded[node.output] = _labelled(rule_for(node.op)(build, node, *variables), node, variables)
        if node.output in plan.qparams:
            y = _labelled(build.round(y, plan.qparams[node.output]), node, [y])
        tensors[node.output] = y
        log.debug(
            'node "%s" (%s): %s in %s, %s',
            node.name,
            node.source_op,
            y.codes.dtype,
            y.codes.range,
            y.encoding,
        )
        order.append(y.codes)
    results = [_output(terminal, graph, plan, unrounded) for terminal in graph.outputs]
    results = [
        _zero_at_padding(y, terminal, plan, tensors)
        for y, terminal in zip(results, graph.outputs, strict=True)
    ]
    program = Program.computing({t.name: y.codes for t, y in zip(graph.outputs, results, strict=True)}, order)
    outputs = tuple(_port(terminal, y) for terminal, y in zip(graph.outputs, results, strict=True))
    return Model(
        passes.optimize(dataclasses.replace(program, guards=graph.guards, typical=dict(typical or {}))),
        tuple(port for port, _, _ in inputs),
        outputs,
    )


def _builder(plan: Plan, node: AnyNode, lowered: Mapping[Tensor, Quantized]) -> Builder:
    return Builder(
        plan, Origin(node.name, node.source_op), plan.modes[node], lowered, node.output in plan.prequantized
    )


def _labelled(y: Quantized, node: AnyNode, earlier: list[Quantized]) -> Quantized:
    """Record what a new value stands for."""
    if any(y.codes is x.codes for x in earlier):
        before = y.codes.origin
        if before.encoding and not before.tensor and not isinstance(y.codes.op, ops.Transpose):
            # A quantizer's codes have no name in the original, but the reals that they stand for have.
            y.codes.origin = dataclasses.replace(before, tensor=node.output.name, encoding=y.encoding)
        return y
    origin = Origin(node.name, node.source_op, node.output.name, None, y.encoding)
    op, sources = y.codes.op, y.codes.inputs
    if isinstance(op, ops.Transpose) and not isinstance(
        node.op, real.Transpose
    ):  # the layout pass will keep only its input
        return Quantized(
            Value(op, sources[0].annotated(origin.transposed(op.inverse)), origin=origin), y.encoding
        )
    return Quantized(y.codes.annotated(origin), y.encoding)


def _port(terminal: Terminal, x: Quantized) -> Port:
    port = Port(terminal.name, cast(DType, terminal.dtype), terminal.shape, terminal.batch_axis, x.encoding)
    if terminal.masked is None:
        return port
    code = x.codes.range.least if terminal.masked < 0 else x.codes.range.most
    return dataclasses.replace(port, masked=Masked(code, terminal.masked))


def _input(terminal: Terminal, plan: Plan) -> tuple[Port, Value, Quantized]:
    """The port, the program's input, and the same codes in the float graph's layout."""
    rounding, shape = plan.qparams[terminal.tensor], terminal.tensor.shape
    layout = ops.Transpose(plan.code_axes.get(terminal.name, tuple(range(len(shape)))))
    origin = Origin(tensor=terminal.name, encoding=rounding.encoding)
    op = ops.Input(terminal.name, tuple(shape[axis] for axis in layout.order), rounding.low, rounding.high)
    value = Value(op, origin=origin.transposed(layout.order))
    is_moved = list(layout.order) != sorted(layout.order)
    x = Quantized(
        Value(ops.Transpose(layout.inverse), value, origin=origin) if is_moved else value, rounding.encoding
    )
    code_axes, calibrated = layout.order if is_moved else None, plan.calibrated.get(terminal.name)
    return dataclasses.replace(_port(terminal, x), code_axes=code_axes, calibrated=calibrated), value, x


def _output(terminal: Terminal, graph: Graph, plan: Plan, unrounded: dict[Tensor, Quantized]) -> Quantized:
    """Wide unless the plan says otherwise, and at one scale, so that codes compare as their reals do."""
    node = graph.producers.get(terminal.tensor)
    build = _builder(plan, node, unrounded) if node else Builder(plan, Origin(), "narrow")
    is_real = terminal.is_real
    if terminal.tensor.data is not None:
        data = terminal.tensor.data
        return build.constant(terminal.tensor) if is_real else Quantized(build.integers(data), Encoding(1.0))
    x = y = unrounded[terminal.tensor]
    if not is_real:
        limits = (
            (0, 1)
            if terminal.dtype == "bool"
            else (np.iinfo(terminal.dtype).min, np.iinfo(terminal.dtype).max)
        )
        y = Quantized(build.clamp(build.whole(x), *limits), Encoding(1.0))
    elif terminal.name in plan.outputs:
        y = build.round(x, plan.outputs[terminal.name])
    elif terminal.tensor not in plan.prequantized or x.encoding.axis == (terminal.batch_axis or 0):
        y = build.one_scale(x)
    return _labelled(y, node, [x]) if node else y


def _zero_at_padding(
    y: Quantized, terminal: Terminal, plan: Plan, lowered: Mapping[Tensor, Quantized]
) -> Quantized:
    """Then nothing needs the padded positions, and generated code can skip them."""
    padding, zero = plan.zeroed.get(terminal.name), np.unique(y.zero_point)
    if (
        not padding
        or len(zero) > 1
        or not (y.codes.range.least <= zero[0] <= y.codes.range.most)
        or zero[0] % 1
    ):
        return y
    build, (axis,) = (
        _builder(plan, plan.graph.producers[terminal.tensor], lowered),
        padding.axes[terminal.tensor],
    )
    keep = build.apply(ops.Reshape((y.codes.shape[axis],)), build.whole(lowered[padding.keep]))
    zeros = build.integers(zero, y.codes.rank)
    codes = build.apply(ops.Select(), build.along(keep, axis, y.codes.rank), y.codes, zeros)
    return Quantized(codes, y.encoding)
