"""An ONNX file into one canonical float graph."""

from intone.frontend.graph import Graph, Node, Tensor, Terminal
from intone.frontend.load import check_supported, load_graph, requested_shapes, shapes_without_samples, survey
from intone.frontend.pooling import with_embedding
from intone.frontend.source import Source, read_source
from intone.frontend.symbols import may_vary

__all__ = [
    "Graph",
    "Node",
    "Source",
    "Tensor",
    "Terminal",
    "check_supported",
    "load_graph",
    "may_vary",
    "read_source",
    "requested_shapes",
    "shapes_without_samples",
    "survey",
    "with_embedding",
]
