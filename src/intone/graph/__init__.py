"""The float graph, which belongs to no file format."""

from intone.graph.graph import Graph, Node, Tensor, Terminal

__all__ = ["Graph", "Node", "Tensor", "Terminal"]
