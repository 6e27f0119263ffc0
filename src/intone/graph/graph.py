"""The canonical float graph: one sample, known shapes, and few operators with one output each.

| operator | inputs | attributes |
|---|---|---|
| Conv | x, constant weights, constant bias | strides, dilations, pads, group |
| Dense | x [..., k], constant weights [k, n], constant bias | |
| Embedding | ids, a constant table [rows, n] | |
| MatMul, Add, Sub, Mul | two of one rank; of Add and Mul the second may be constant | |
| Div, Max, Min | two of one rank | |
| Quotient, Remainder | two of one rank, which hold whole numbers | truncates: else the quotient rounds down |
| Floor, Round | x | |
| Log, Sqrt | x | |
| Power | x | exponent |
| Equal, Less | two of one rank; the result is 1 or 0 | |
| Where | a condition of 1 and 0, and two choices, all of one rank | |
| Normalize | x; gives d / sqrt(mean(d * d) + epsilon) | axes, epsilon, centred: d is x less its mean |
| Softmax | x, keep: where that is 0 the result is 0, and x does not count | axis |
| Attend | x, keep, v; the result is that softmax along the last axis, times the matrix v | |
| Clip | x | min, max |
| Quantize | x, and constants along one axis; the result is the codes | quantizer |
| Function | x | steps: any function of one number, as ONNX operators |
| MaxPool, AveragePool | x | kernel_shape, strides, dilations, pads, ceil_mode, count_include_pad |
| ReduceSum, ReduceMean, ReduceMax, ReduceMin | x | axes, which stay with size 1 |
| Concat, Gather | as in ONNX; Gather's indices are constant | axis |
| Pick | x and indices of one rank, which broadcast along the other axes: ONNX's GatherElements | axis |
| Resample | x; each result is a weighted sum along the axis | axis; indices and weights, [taps][results] |
| Interleave | x [rows, phases * channels, *space]: see `interleaving.py` | blocks, starts, phases_first |
| Reshape, Expand | x | none: the output's shape says all |
| Transpose | x | perm |
| Slice | x | starts and steps, for every axis; on an open axis a negative start counts from the end |
| Pad | x | pads, value |
| Recur | see `cells.py` | cell, axes |
| TopK | x; the result is the positions of its extremes | axis, which is the last; largest |
| Suppress | boxes, scores; gives rows of image, class, box and 1, then zeros | count, overlap, floor |

Axes are never negative, and a scalar has the shape (1,).
"""

import dataclasses
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.encoding import MASKING as MASKING

PRODUCTS = ("Conv", "Dense")
MOVEMENTS = ("Reshape", "Expand", "Transpose", "Slice", "Gather")
STEEP = ("Log", "Sqrt", "Power", "Div")  # without a bound on the slope, as their last input nears zero
ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Max", "Min", "Quotient", "Remainder", "Floor", "Round"),
    *("Equal", "Less", "Where", "Clip", "Function", "Quantize"),
    *STEEP,
)

_KEEP_WHOLE = (
    *MOVEMENTS,
    "Add",
    "Sub",
    "Mul",
    "MatMul",
    "Clip",
    "Concat",
    "ReduceSum",
    "ReduceMax",
    "ReduceMin",
    "Max",
    "Min",
    "Pick",
)
_NEARLY = 1e-6  # counts are kept from zero by constants such as 1e-9, which no code can hold


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[int, ...]  # at the bound of each open dimension
    name: str = ""  # in the original model, where it has one there
    data: Array | None = None  # of a constant; at a shorter length it is the start of this
    open: Shape | None = None  # the shape, if it has open dimensions
    grid: Array | None = None  # of a constant that came quantized: each element's scale

    @staticmethod
    def of(data: Array, name: str = "", grid: Array | None = None) -> "Tensor":
        shape = data.shape or (1,)
        return Tensor(shape, name, data.reshape(shape), grid=None if grid is None else grid.reshape(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> Shape:
        return self.open or self.shape

    @property
    def constant(self) -> Array:
        assert self.data is not None
        return self.data

    @property
    def varies_with_length(self) -> bool:
        """Whether a constant changes along an open axis, as positions do."""
        return not dims.is_fixed([self.dims[i] for i in channels.long_axes(channels.compact(self.constant))])

    def at(self, lengths: Mapping[str, int]) -> "Tensor":
        """With its open dimensions fixed."""
        if self.open is None:
            return self
        shape = dims.resolve(self.open, lengths)
        return Tensor(shape, self.name, None if self.data is None else self.data[*map(slice, shape)])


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
    def names(self) -> tuple[str, ...]:
        """What a pattern in `layers` can match. Exporters write one dense layer as Gemm or as MatMul."""
        return (self.name, self.source_op, *["MatMul"] * (self.source_op == "Gemm"))

    @property
    def variables(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor.data is None]

    def at(self, lengths: Mapping[str, int]) -> "Node":
        """With its open dimensions fixed. Its tensors are then no longer those of the graph."""
        inputs = tuple(tensor.at(lengths) for tensor in self.inputs)
        return dataclasses.replace(self, inputs=inputs, output=self.output.at(lengths))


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
    def shape(self) -> Shape:
        return () if self.is_scalar else self.tensor.dims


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

    @cached_property
    def order(self) -> dict[Tensor, int]:
        """Each variable tensor's place among `users`."""
        return {tensor: index for index, tensor in enumerate(self.users)}

    @cached_property
    def integers(self) -> set[Tensor]:
        """The variables that hold whole numbers for every input, such as ids, masks and counts."""
        found = {terminal.tensor for terminal in self.inputs if not terminal.dtype.startswith("float")}
        for node in self.nodes:
            if gives_integers(node, found):
                found.add(node.output)
        return found

    @cached_property
    def is_quantized(self) -> bool:
        """Whether any of it came with codes and scales of its own."""
        has_codes = any(x.grid is not None for node in self.nodes for x in node.inputs)
        return has_codes or any(node.op == "Quantize" for node in self.nodes)

    def ancestors(self, tensor: Tensor) -> list[Node]:
        """The nodes that compute it, in order."""
        return needed(self.nodes, [tensor])

    def sole_user(self, tensor: Tensor) -> Node | None:
        """The one node that needs this tensor, if nothing else does."""
        users = self.users[tensor]
        is_output = any(terminal.tensor is tensor for terminal in self.outputs)
        return users[0] if len(users) == 1 and not is_output else None

    def with_nodes(self, nodes: Sequence[Node]) -> "Graph":
        """The graph of those of these nodes that an output needs."""
        return Graph(self.inputs, tuple(needed(nodes, [y.tensor for y in self.outputs])), self.outputs)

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


def needed(nodes: Sequence[Node], results: Iterable[Tensor]) -> list[Node]:
    live, kept = set(results), []
    for node in reversed(nodes):
        if node.output in live:
            live.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def gives_integers(node: Node, integers: Container[Tensor]) -> bool:
    """Whether the node's output is whole, given that these variables are."""
    if node.op in (
        "Equal",
        "Less",
        "Quantize",
        "Quotient",
        "Remainder",
        "Floor",
        "Round",
        "TopK",
        "Suppress",
    ):
        return True
    operands = (
        node.inputs[1:] if node.op == "Where" else node.inputs[:1] if node.op == "Pick" else node.inputs
    )
    if node.op not in (*_KEEP_WHOLE, "Where") or any(x.data is None and x not in integers for x in operands):
        return False
    limits = [np.array(x) for x in node.attributes.values() if abs(x) < 2**31] if node.op == "Clip" else []
    constants = [*limits, *(x.data.astype(np.float64) for x in operands if x.data is not None)]
    nearly = _NEARLY if node.op in ("Add", "Clip") else 0
    return all(np.abs(x).max() < 2**31 and np.abs(x - np.rint(x)).max() <= nearly for x in constants)
