"""Cutting a model into a body, which is quantized, and a tail, which stays float ONNX."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir
from onnx_ir import Node, Value
from onnx_ir.passes import common

from intone.core import system
from intone.errors import IntoneError, suggestion
from intone.graph.graph import Graph
from intone.importers.onnx.file import reading_onnx
from intone.importers.onnx.model import OnnxModel
from intone.importers.onnx.node import UNTRANSLATED


def body_outputs(source: OnnxModel, cut: Sequence[str]) -> list[str]:
    """The tensors at the cut, then the model's outputs that do not follow from them."""
    graph, values = source.model.graph, tensors_of(source)
    for name in cut:
        if name not in values:
            raise _no_tensor(source, name)
    after = _following(graph, [values[name] for name in cut])
    return list(dict.fromkeys([*cut, *(str(y.name) for y in graph.outputs if y not in after)]))


def cut_before(source: OnnxModel, nodes: Collection[str]) -> list[str]:
    """What leaves these nodes, and what follows them, to the tail. None if that is most of the work."""
    graph = source.model.graph
    rest = _following(graph, (y for node in graph if node.name in nodes for y in node.outputs))
    work = {node: _weights(node) for node in graph}
    if 2 * sum(size for node, size in work.items() if node.outputs[0] in rest) > sum(work.values()):
        return []
    return _crossing(graph, set(tensors_of(source).values()) - rest, rest)


def _weights(node: Node) -> int:
    """How many it multiplies by. A table of embeddings is large, but no work."""
    constants = (onnx_ir.convenience.get_const_tensor(x) for x in _inputs(node) if node.op_type != "Gather")
    return sum(x.size for x in constants if x is not None and len(x.shape) > 1)


def tensors_of(source: OnnxModel) -> dict[str, Value]:
    """Those that its nodes compute."""
    return {value.name: value for node in source.model.graph for value in node.outputs if value.name}


def body_of(source: OnnxModel, outputs: Sequence[str]) -> OnnxModel:
    """It keeps every input, so that it takes the same samples."""
    model = _typed_copy(source)
    values = onnx_ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    model.graph.outputs[:] = [values[name] for name in outputs]
    for value in model.graph.outputs:
        value.dtype = value.dtype or onnx_ir.DataType.FLOAT  # after an operator that ONNX does not define
    return _pruned(source, model)


def tail_of(source: OnnxModel, body: Sequence[str]) -> OnnxModel:
    """From a body's outputs, and any inputs that it needs, to the outputs of the whole."""
    model = _typed_copy(source)
    graph = model.graph
    values = onnx_ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    given = [values[name] for name in body]
    before = _before(graph, given, ())
    crossing = _crossing(graph, before, _before(graph, graph.outputs, given) - before)
    if others := [name for name in crossing if name not in body]:  # it would repeat the body in float
        raise IntoneError(
            f"cut: the tail also reads {', '.join(map(repr, others))}, from before the cut. "
            f"Cut there too, with --cut {system.quoted(','.join(crossing))}, or further on."
        )
    for value in given:
        if value.producer() or value.is_initializer():
            name, value.name = value.name, f"{value.name}/before the cut"
            value.dtype = value.dtype or onnx_ir.DataType.FLOAT
            graph.inputs.append(entry := Value(name=name, type=value.type, shape=value.shape))
            onnx_ir.convenience.replace_all_uses_with(value, entry, replace_graph_outputs=True)
    tail = _pruned(source, model)
    if lacking := sorted({node.op_type for node in graph if node.domain == UNTRANSLATED}):
        raise IntoneError(f"tail: intone cannot write {', '.join(lacking)} in ONNX. Cut without a tail.")
    graph.inputs[:] = [x for x in graph.inputs if x.uses() or x.is_graph_output()]
    return tail


def tail_bytes(tail: OnnxModel, body: OnnxModel, graph: Graph) -> bytes:
    """The tail's file. The body gives its inputs their ranks and any fixed batch, which inference loses."""
    ends, model = {end.name: end for end in (*graph.inputs, *graph.outputs)}, tail.model.clone()
    batch = body.fixed_batch({x.name: x.batch_axis for x in graph.inputs})
    for value in model.graph.inputs:
        end = ends[str(value.name)]
        sizes: list[Any] = [None] * len(end.shape) if value.shape is None else list(value.shape)
        if batch and end.batch_axis is not None:
            sizes[end.batch_axis] = batch * end.tensor.largest[end.batch_axis]
        value.shape = onnx_ir.Shape(sizes)
    return dataclasses.replace(tail, model=model).serialized()


def outputs_at(source: OnnxModel, shapes: Mapping[str, tuple[int, ...]]) -> list[Value]:
    """With the types and shapes that ONNX infers for inputs of these shapes."""
    model = source.model.clone()
    for value in model.graph.inputs:
        value.shape = (
            onnx_ir.Shape(shapes[value.name]) if value.name and value.name in shapes else value.shape
        )
    for value in model.graph.outputs:
        value.shape = None if value.producer() else value.shape
    return list(_typed_copy(dataclasses.replace(source, model=model)).graph.outputs)


def _no_tensor(source: OnnxModel, name: str) -> IntoneError:
    graph = source.model.graph
    if node := next((node for node in graph if node.name == name), None):
        inputs = ", ".join(f'"{x.name}"' for x in node.inputs if x and x.producer())
        before = f", or its inputs {inputs} to cut before it" if inputs else ""
        return IntoneError(f'cut: "{name}" is a node. Name its output "{node.outputs[0].name}"{before}.')
    if name in source.shapes or name in graph.initializers:
        return IntoneError(f'cut: "{name}" is an input or a constant. Name a tensor that a node computes.')
    return IntoneError(f'cut: the model has no tensor "{name}".{suggestion(name, list(tensors_of(source)))}')


def _crossing(graph: onnx_ir.Graph, body: Collection[Value], rest: Collection[Value]) -> list[str]:
    """What nodes compute in the body from the inputs, and the rest reads. An input's shape costs nothing."""
    variable = set(graph.inputs)
    for node in graph:
        is_free = node.op_type in ("Shape", "Size") and node.inputs[0] in graph.inputs
        if not is_free and variable.intersection(_inputs(node)):
            variable.update(node.outputs)
    read = (x for node in graph if any(y in rest for y in node.outputs) for x in _inputs(node))
    return list(dict.fromkeys(str(x.name) for x in read if x in body and x in variable and x.producer()))


def _inputs(node: Node) -> Iterator[Value]:
    """With those that its branches take from around them."""
    yield from filter(None, node.inputs)
    for attribute in node.attributes.values():
        if attribute.type == onnx_ir.AttributeType.GRAPH:
            yield from (x for inner in attribute.as_graph() for x in _inputs(inner))


def _following(graph: onnx_ir.Graph, starts: Iterable[Value]) -> set[Value]:
    found = set(starts)
    for node in graph:
        if found.intersection(_inputs(node)):
            found.update(node.outputs)
    return found


def _before(graph: onnx_ir.Graph, ends: Iterable[Value], stops: Collection[Value]) -> set[Value]:
    """The ends, and all that they need after the stops."""
    found = set(ends)
    for node in reversed(graph):
        if any(y in found and y not in stops for y in node.outputs):
            found.update(_inputs(node))
    return found


def _typed_copy(source: OnnxModel) -> onnx_ir.Model:
    """With the types and shapes that follow from its inputs. Those that the file states may be stale."""
    with reading_onnx(source.path):
        model = source.model.clone()
        for value in (y for node in model.graph for y in node.outputs if not y.is_graph_output()):
            value.shape = None
        maps = [node for node in model.graph if node.op_type == "ZipMap"]
        for node in maps:  # onnx-ir could not hold the type that would be inferred
            node.op_type = "Unknown"
        common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
        for node in maps:
            node.op_type = "ZipMap"
    return model


def _pruned(source: OnnxModel, model: onnx_ir.Model) -> OnnxModel:
    with reading_onnx(source.path):
        common.RemoveUnusedNodesPass()(model)
    return dataclasses.replace(source, model=model, is_file=False)
