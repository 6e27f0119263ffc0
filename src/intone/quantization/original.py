"""The float graph that a model was quantized from, read again from its ONNX file."""

from pathlib import Path

from intone.errors import IntoneError
from intone.graph import Graph
from intone.graph.passes.counts import with_counts
from intone.graph.passes.sentence_embedding import with_embedding
from intone.importers.onnx.cut import body_of, tensors_of
from intone.importers.onnx.labels import with_numbered_labels
from intone.importers.onnx.load import graph_at
from intone.importers.onnx.model import OnnxModel, read_model
from intone.model import Model, Port
from intone.model.ports import batch_axes


def original_outputs(model: Model) -> list[Port]:
    """Without those that quantizing added."""
    return [port for port in model.outputs if not port.embedding and not port.is_count]


def source_of(model: Model, path: Path) -> OnnxModel:
    """Cut where the model was."""
    source, outputs = read_model(path), [port.name for port in original_outputs(model)]
    is_cut = any(port.is_cut for port in model.outputs)
    if is_cut and {*tensors_of(source), *source.outputs}.issuperset(outputs):
        source = body_of(source, outputs)
    _check_names(model, source)
    return with_numbered_labels(source)


def _check_names(model: Model, source: OnnxModel) -> None:
    ours = {port.name for port in model.inputs}, {port.name for port in original_outputs(model)}
    theirs = set(source.shapes), set(source.outputs)
    if source.tflite and ours[0] > theirs[0] and ours[1] > theirs[1]:
        raise IntoneError(
            f"the model takes its state as inputs, and {source.path} does not. To compare them, quantize it "
            "with lstm_state set to reset."
        )
    if ours != theirs:
        raise IntoneError(
            f"{source.path} is not the model that was quantized: it takes {sorted(theirs[0])} and gives "
            f"{sorted(theirs[1])}, not {sorted(ours[0])} and {sorted(ours[1])}."
        )


def graph_of(model: Model, source: OnnxModel) -> Graph:
    shapes, batches = {x.name: x.shape for x in model.inputs}, batch_axes(model.inputs)
    graph = graph_at(
        source,
        shapes,
        {name: axis for name, axis in batches.items() if axis is not None},
        model.program.lengths_near(model.program.symbols),
    )
    embedding = model.outputs[-1].embedding
    graph = with_embedding(graph, embedding.pooling, embedding.normalize) if embedding else graph
    return with_counts(graph)[0]
