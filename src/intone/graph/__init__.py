"""The float graph, which belongs to no file format."""

from intone.graph.graph import AnyNode, Graph, Node, Tensor, Terminal, matching

__all__ = ["AnyNode", "Graph", "Node", "Tensor", "Terminal", "matching"]
