"""The float graph: one sample, derived shapes, and few operators with one result each."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Lengths, Shape
from intone.core.dtypes import is_real
from intone.core.guards import Guard
from intone.graph import ops

OpT = TypeVar("OpT", bound=ops.Op, covariant=True)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A scalar has the shape (1,).

    A constant may have open axes, as a table of positions has. Its data is then made for the bound, and a
    shorter length takes the start of it. Where nothing changes along such an axis, the data may have size 1.
    """

    shape: Shape
    name: str = ""  # in the original model, where it has one there
    data: Array | None = None
    grid: Array | None = None  # of a constant that came quantized: each element's scale

    @staticmethod
    def of(data: Array, name: str = "", grid: Array | None = None) -> "Tensor":
        shape = data.shape or (1,)
        return Tensor(shape, name, data.reshape(shape), None if grid is None else grid.reshape(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def largest(self) -> tuple[int, ...]:
        """Its shape at the bounds."""
        return tuple(map(dims.most, self.shape))

    @property
    def constant(self) -> Array:
        assert self.data is not None
        return self.data

    @property
    def number(self) -> float | None:
        """Of a constant whose elements are all the same."""
        is_uniform = self.data is not None and self.data.size and channels.compact(self.data).size == 1
        return float(self.constant.flat[0]) if is_uniform else None

    @property
    def varies_with_length(self) -> bool:
        """Whether a constant changes along an open axis."""
        return not dims.is_fixed([self.shape[i] for i in channels.long_axes(channels.compact(self.constant))])

    def codes(self) -> Array | None:
        """Of a constant that came quantized, less their zero points. None where those are fractions."""
        if self.grid is None or not self.grid.all():
            return None
        steps = self.constant.astype(np.float64) / self.grid
        codes: Array = np.rint(steps)
        return codes if (np.abs(steps - codes) <= np.abs(codes) * 2**-22).all() else None

    def at(self, lengths: Lengths) -> Array:
        """A constant's data."""
        if dims.is_fixed(self.shape):
            return self.constant
        shape = dims.resolve(self.shape, lengths)
        return np.broadcast_to(self.constant[*map(slice, shape)], shape)


@dataclass(frozen=True, eq=False)
class Node(Generic[OpT]):
    op: OpT
    inputs: tuple[Tensor, ...]
    output: Tensor
    name: str = ""  # of the original's node that it came from
    source_op: str = ""  # and that node's operator
    aliases: tuple[str, ...] = ()  # other operators that could have been written there

    @property
    def names(self) -> tuple[str, ...]:
        """What a pattern in `layers` can match."""
        return (self.name, self.source_op, *self.aliases)

    @property
    def variables(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor.data is None]

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.inputs]

    @cached_property
    def axes(self) -> ops.AxisMap:
        return self.op.axes(*self.shapes)

    @cached_property
    def work(self) -> int:
        """About how many multiply-accumulates or other steps a sample takes, at the bounds."""
        terms = 1
        if isinstance(self.op, ops.Gemm | ops.Recurrent):
            weights = self.inputs[1 if isinstance(self.op, ops.Gemm) else 2].largest
            terms = math.prod(weights[1:]) if isinstance(self.op, ops.Conv) else weights[0]
        elif isinstance(self.op, ops.MatMul | ops.Attend):
            terms = self.inputs[0].largest[-1]
        return terms * math.prod(self.output.largest)

    def at(self, lengths: Lengths) -> Self:
        """For a chunk of these lengths."""
        return dataclasses.replace(self, op=self.op.at(lengths)) if self.op.sizes else self

    def __str__(self) -> str:
        return f'node "{self.name}" ({self.source_op})'


AnyNode = Node[ops.Op]


@dataclass(frozen=True, eq=False)
class Terminal:
    """An input or an output."""

    name: str
    dtype: str
    tensor: Tensor
    is_scalar: bool = False
    batch_axis: int | None = None
    was_open: bool = False  # the file left a dimension open that is now fixed
    masked: float | None = None  # what an output is in the original where its `ops.Hide` hides

    @property
    def shape(self) -> Shape:
        return () if self.is_scalar else self.tensor.shape

    @property
    def is_real(self) -> bool:
        return is_real(self.dtype)


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Terminal, ...]
    nodes: tuple[AnyNode, ...]
    outputs: tuple[Terminal, ...]
    guards: tuple[Guard, ...] = ()

    @cached_property
    def producers(self) -> dict[Tensor, AnyNode]:
        return {node.output: node for node in self.nodes}

    @cached_property
    def users(self) -> dict[Tensor, list[AnyNode]]:
        """Of each variable tensor, inputs first and then in the order of the nodes."""
        users: dict[Tensor, list[AnyNode]] = {terminal.tensor: [] for terminal in self.inputs}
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
    def results(self) -> set[Tensor]:
        return {terminal.tensor for terminal in self.outputs}

    @cached_property
    def symbols(self) -> list[dims.Symbol]:
        return dims.symbols_in(dim for terminal in self.inputs for dim in terminal.shape)

    @cached_property
    def integers(self) -> set[Tensor]:
        """The variables that hold whole numbers for every input, such as ids, masks and counts."""
        found = {terminal.tensor for terminal in self.inputs if not terminal.is_real}
        for node in self.nodes:
            slack = ops.NEARLY if isinstance(node.op, ops.Add) else 0
            # Large constants are looked at only where they could decide it.
            hopeful = [x in found or x.data is not None for x in node.inputs]
            if node.op.is_whole(hopeful) and node.op.is_whole(
                [x in found if x.data is None else is_whole(x.data, slack) for x in node.inputs]
            ):
                found.add(node.output)
        return found

    @cached_property
    def selected(self) -> set[Tensor]:
        """What follows from a ranking."""
        found: set[Tensor] = set()
        for node in self.nodes:
            if isinstance(node.op, ops.Selection) or not found.isdisjoint(node.inputs):
                found.add(node.output)
        return found

    @cached_property
    def named(self) -> dict[str, Tensor]:
        """The reals that nodes compute, by their names in the original."""
        return {x.name: x for x in self.producers if x.name and x not in self.integers}

    @cached_property
    def is_quantized(self) -> bool:
        """Whether any of it came with codes and scales of its own."""
        return self.has_quantizers or any(x.grid is not None for node in self.nodes for x in node.inputs)

    @cached_property
    def has_quantizers(self) -> bool:
        """Whether activations did, and not only weights."""
        return bool(self.of(ops.Quantize))

    def of(self, kind: type[OpT]) -> list[Node[OpT]]:
        """The nodes with such an operator."""
        return [found for node in self.nodes if (found := matching(node, kind))]

    def producer(self, tensor: Tensor, kind: type[OpT]) -> Node[OpT] | None:
        return matching(self.producers.get(tensor), kind)

    def ancestors(self, tensor: Tensor) -> list[AnyNode]:
        """The nodes that compute it, in order."""
        return needed(self.nodes, [tensor])

    def sole_user(self, tensor: Tensor) -> AnyNode | None:
        """The one node that needs this tensor, if nothing else does."""
        users = self.users[tensor]
        return users[0] if len(users) == 1 and tensor not in self.results else None

    def with_nodes(self, nodes: Iterable[AnyNode]) -> "Graph":
        """The graph of those of these nodes that an output needs."""
        return dataclasses.replace(self, nodes=tuple(needed(list(nodes), self.results)))

    def with_tensors(self, replace: Callable[[Tensor], Tensor] | Mapping[Tensor, Tensor]) -> "Graph":
        """A function must give the same tensor each time that it is asked for one."""
        new = replace if callable(replace) else lambda tensor: replace.get(tensor, tensor)
        inputs, outputs = (
            tuple(dataclasses.replace(terminal, tensor=new(terminal.tensor)) for terminal in terminals)
            for terminals in (self.inputs, self.outputs)
        )
        nodes = (
            dataclasses.replace(node, inputs=tuple(map(new, node.inputs)), output=new(node.output))
            for node in self.nodes
        )
        return Graph(inputs, tuple(nodes), outputs, self.guards)


def matching(node: AnyNode | None, kind: type[OpT]) -> Node[OpT] | None:
    """The node, if it has such an operator."""
    return node if node and isinstance(node.op, kind) else None  # type: ignore[return-value]


def needed(nodes: Sequence[AnyNode], results: Iterable[Tensor]) -> list[AnyNode]:
    live, kept = set(results), []
    for node in reversed(nodes):
        if node.output in live:
            live.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def is_whole(data: Array, slack: float = 0) -> bool:
    reals = channels.compact(data).astype(np.float64)
    return bool(np.abs(reals).max() < 2**31 and np.abs(reals - np.rint(reals)).max() <= slack)
