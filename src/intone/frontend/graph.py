"""The canonical float graph: one sample, known shapes, and few operators with one output each.

| operator | inputs | attributes |
|---|---|---|
| Conv | x, constant weights, constant bias | strides, dilations, pads, group |
| Dense | x [..., k], constant weights [k, n], constant bias | |
| MatMul, Add, Sub, Mul | two of one rank; of Add and Mul the second may be constant | |
| Clip | x | min, max |
| Function | x | steps: any function of one number, as ONNX operators |
| MaxPool, AveragePool | x | kernel_shape, strides, dilations, pads, ceil_mode, count_include_pad |
| ReduceSum, ReduceMean, ReduceMax, ReduceMin | x | axes, which stay with size 1 |
| Softmax, Concat, Gather | as in ONNX; Gather's indices are constant | axis |
| Reshape, Expand | x | none: the output's shape says all |
| Transpose | x | perm |
| Slice | x | starts and steps, for every axis |
| Pad | x | pads, value |

Axes are never negative, and a scalar has the shape (1,).
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from intone.channels import Array

PRODUCTS = ("Conv", "Dense")


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[int, ...]
    name: str = ""  # in the original model, where it has one there
    data: Array | None = None  # of a constant

    @staticmethod
    def of(data: Array, name: str = "") -> "Tensor":
        return Tensor(data.shape or (1,), name, data.reshape(data.shape or (1,)))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array:
        assert self.data is not None
        return self.data


@dataclass(frozen=True)
class Step:
    """Of a Function. A float argument is itself; the int 0 is the input, and 1 and up are earlier steps."""

    op: str
    arguments: tuple[int | float, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # of the ONNX node that it came from
    source_op: str = ""  # and that node's operator

    @property
    def names(self) -> tuple[str, str]:
        """What a pattern in `layers` can match."""
        return self.name, self.source_op

    @property
    def variables(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor.data is None]


@dataclass(frozen=True, eq=False)
class Terminal:
    """An input or an output."""

    name: str
    dtype: str
    tensor: Tensor
    is_scalar: bool = False
    batch_axis: int | None = None
    was_open: bool = False  # the file left a dimension open that is now fixed

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.is_scalar else self.tensor.shape


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Terminal, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Terminal, ...]

    @cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {node.output: node for node in self.nodes}

    @cached_property
    def users(self) -> dict[Tensor, list[Node]]:
        """Of each variable tensor, inputs first and then in the order of the nodes."""
        users: dict[Tensor, list[Node]] = {terminal.tensor: [] for terminal in self.inputs}
        for node in self.nodes:
            users[node.output] = []
            for tensor in node.variables:
                users[tensor].append(node)
        return users

    def sole_user(self, tensor: Tensor) -> Node | None:
        """The one node that needs this tensor, if nothing else does."""
        users = self.users[tensor]
        is_output = any(terminal.tensor is tensor for terminal in self.outputs)
        return users[0] if len(users) == 1 and not is_output else None

    def with_nodes(self, nodes: Sequence[Node]) -> "Graph":
        """The graph of those of these nodes that an output needs."""
        live, kept = {terminal.tensor for terminal in self.outputs}, []
        for node in reversed(nodes):
            if node.output in live:
                live.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, tuple(reversed(kept)), self.outputs)

    def with_tensors(self, replace: Callable[[Tensor], Tensor]) -> "Graph":
        """`replace` must give the same tensor each time that it is asked for one."""
        inputs, outputs = (
            tuple(dataclasses.replace(terminal, tensor=replace(terminal.tensor)) for terminal in own)
            for own in (self.inputs, self.outputs)
        )
        nodes = (
            dataclasses.replace(node, inputs=tuple(map(replace, node.inputs)), output=replace(node.output))
            for node in self.nodes
        )
        return Graph(inputs, tuple(nodes), outputs)
