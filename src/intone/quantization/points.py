"""Where tensors are rounded. Everywhere else values stay as wide as their producer left them.

A point is an input, a tensor that a product, a table or a normalisation reads, or a wide one that would go
to memory. It also serves the tensors that follow from it without loss, such as its transpose. Points depend
on the graph alone, so statistics gathered at them serve every choice of options.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Graph, Tensor, matching, ops
from intone.graph.dynamic_range import find_exact_zeros, find_hdr, is_filter_bank, is_singular
from intone.quantization.calibration.im2col import GemmNode, channel_axis
from intone.quantization.prequantized import find_prequantized

_MOST_CHANNELS = 8192  # each has a histogram
_GIVE_TOKENS = ops.Embedding | ops.Normalize | ops.Attend
_NEED_NARROW_INPUTS = ops.AveragePool | ops.ReduceSum | ops.ReduceMean | ops.Blend


@dataclass(frozen=True, eq=False)
class Use:
    """A product that reads a point, through `path`."""

    node: AnyNode
    path: tuple[AnyNode, ...]

    @property
    def gemm(self) -> GemmNode | None:
        return matching(self.node, ops.Gemm)

    @cached_property
    def has_codes(self) -> bool:
        """Whether its weights came quantized."""
        return self.gemm is not None and self.gemm.inputs[1].codes() is not None

    @cached_property
    def keeps_codes(self) -> bool:
        """Whether its weights came as codes that serve as they are: with one scale for each output."""
        gemm, arriving = self.gemm, self.carry(Encoding(1.0))
        if gemm is None or (grid := gemm.inputs[1].grid) is None or arriving is None:
            return False
        scales = gemm.op.matrix(grid)
        is_even = channels.compact(arriving.scale).size == 1 and (scales == scales[:, :, :1, :1]).all()
        return bool(is_even) and self.has_codes

    def carry(self, encoding: Encoding) -> Encoding | None:
        """The encoding with which the point's codes arrive, if the product can take it."""
        for node in self.path:
            moved = _carried(node, encoding)
            if moved is None:
                return None
            encoding = moved
        allowed = (None, channel_axis(self.gemm)) if self.gemm else (None,)
        return encoding if encoding.axis in allowed else None

    def channels(self, point: Tensor, axis: int | None) -> tuple[Array, Array] | None:
        """For each channel that arrives: which of the point's it is, and by what it was multiplied."""
        count = 1 if axis is None else point.largest[axis]
        unit = self.carry(Encoding(1.0))
        numbered = self.carry(Encoding(channels.along(np.arange(count) + 1, axis or 0, point.rank)))
        if unit is None or numbered is None or not self.gemm:
            return None
        size = self.node.inputs[0].largest[channel_axis(self.gemm)]
        numbers = np.rint(numbered.scale / unit.scale).astype(np.int64) - 1
        return channels.spread(numbers, size), channels.spread(unit.scale, size)


@dataclass(frozen=True, eq=False)
class QuantPoint:
    tensor: Tensor
    axis: int | None  # along which every use can take a scale for each channel
    uses: tuple[Use, ...] = ()
    per_token: bool = False  # its products scale each row at run time, because tokens differ so in size
    is_hdr: bool = False  # it leads to a singular function, so its small values matter too
    keeps_zero: bool = False  # a token of zeros must pass it exactly

    @property
    def can_balance(self) -> bool:
        """Weights that keep their codes can take up no differences between channels."""
        return not any(use.keeps_codes for use in self.uses)


def find_points(graph: Graph) -> dict[Tensor, QuantPoint]:
    """In the order of the graph."""
    prequantized = find_prequantized(graph)
    reads = [
        (node, x) for node in graph.nodes for x in _multiplied(graph, node) if x not in prequantized.tight
    ]
    uses: dict[Tensor, list[Use]] = {terminal.tensor: [] for terminal in graph.inputs}
    chains = [(node, _sources(graph, node, x)) for node, x in reads]
    wanted = {*uses, *(_relabelled(node, chain)[0] for node, chain in chains)}
    for node, chain in chains:
        tensor, path = next(link for link in reversed(chain) if link[0] in wanted)
        uses.setdefault(tensor, []).append(Use(node, path))
    points, narrow, tokens = {}, set[Tensor](), set[Tensor]()
    hdr, zeros, joined = find_hdr(graph), find_exact_zeros(graph), _joined(graph)
    for tensor in graph.users:
        producer = graph.producers.get(tensor)
        follows = producer and narrow.intersection(producer.inputs[:1]) and _carried(producer, Encoding(1.0))
        if producer and (isinstance(producer.op, _GIVE_TOKENS) or tokens.intersection(producer.inputs)):
            tokens.add(tensor)
        is_read = any(isinstance(user.op, ops.Function | ops.Normalize) for user in graph.users[tensor])
        is_exact = follows or tensor in joined or (tensor in hdr and _is_term_of_power(graph, tensor))
        is_stored = not is_exact and _goes_to_memory(graph, tensor)
        # The proof gives what a singular function returns no useful range.
        is_kept = is_read or is_stored or (producer is not None and is_singular(graph, producer))
        if tensor in uses or (is_kept and tensor not in prequantized.known):
            readings = tuple(uses.get(tensor, ()))
            per_token = tensor in tokens and {type(use.node.op) for use in readings} == {ops.Dense}
            is_hdr = tensor in hdr and all(x.node.output in hdr and is_filter_bank(x.node) for x in readings)
            points[tensor] = (
                QuantPoint(tensor, None, readings, is_hdr=True)
                if is_hdr
                else QuantPoint(
                    tensor, _axis(tensor, readings), readings, per_token, keeps_zero=tensor in zeros
                )
            )
        if tensor in points or follows:
            narrow.add(tensor)
    return points


def _joined(graph: Graph) -> set[Tensor]:
    """Concatenations, as they move on. Their parts keep their own scales, as boxes and scores need to."""
    joined: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Concat) or (
            isinstance(node.op, ops.Movement | ops.Pick) and node.inputs[0] in joined
        ):
            joined.add(node.output)
    return joined


def _is_term_of_power(graph: Graph, tensor: Tensor) -> bool:
    """Whether it is a product of two points that is only added, as in `re * re + im * im`."""
    producer, user = graph.producers.get(tensor), graph.sole_user(tensor)
    return bool(
        producer
        and isinstance(producer.op, ops.Mul)
        and len(producer.variables) == 2
        and user
        and isinstance(user.op, ops.Add)
    )


def accumulates(graph: Graph, tensor: Tensor, node: AnyNode) -> bool:
    """Whether the other operand of a sum can be added to `tensor` while that is still in registers."""
    if not isinstance(node.op, ops.Add | ops.Sub) or graph.sole_user(tensor) is not node:
        return False
    return tensor is max(node.variables, key=graph.order.__getitem__)


def _multiplied(graph: Graph, node: AnyNode) -> list[Tensor]:
    """The variables that a product reads. One of whole numbers, such as a running count, rounds nothing."""
    if isinstance(node.op, ops.Attend):
        return [x for x in node.inputs[2:] if x.data is None]
    return (
        node.variables
        if isinstance(node.op, ops.Gemm | ops.MatMul) and node.output not in graph.integers
        else []
    )


_Link = tuple[Tensor, tuple[AnyNode, ...]]


def _sources(graph: Graph, node: AnyNode, tensor: Tensor) -> list[_Link]:
    """The tensor, then each earlier one whose codes the product could read as well, with the path."""
    chain: list[_Link] = [(tensor, ())]
    while producer := graph.producers.get(chain[-1][0]):
        path = (producer, *chain[-1][1])
        if Use(node, path).carry(Encoding(1.0)) is None:
            break
        chain.append((producer.inputs[0], path))
    return chain


def _relabelled(reader: AnyNode, chain: Sequence[_Link]) -> _Link:
    """The earliest link that holds the very same numbers. Its channels are the producer's own.

    Queries and keys are scaled after their heads are split, which changes no code either.
    """
    passed = (ops.Reshape, ops.Transpose, *([] if isinstance(reader.op, ops.Gemm) else [ops.Mul]))
    return [link for link in chain if all(isinstance(node.op, passed) for node in link[1])][-1]


def _axis(tensor: Tensor, uses: Sequence[Use]) -> int | None:
    if not uses or any(not isinstance(use.node.op, ops.Gemm) for use in uses):
        return None
    long = [
        axis for axis, size in enumerate(tensor.shape) if isinstance(size, int) and 1 < size <= _MOST_CHANNELS
    ]
    return next((axis for axis in long if all(use.channels(tensor, axis) for use in uses)), None)


def _holds_states(graph: Graph, tensor: Tensor) -> bool:
    """A recurrence has rounded those already, each at a scale that suits it."""
    while (node := graph.producers.get(tensor)) and isinstance(node.op, ops.Slice):
        tensor = node.inputs[0]
    return node is not None and isinstance(node.op, ops.Recurrent)


def _goes_to_memory(graph: Graph, tensor: Tensor) -> bool:
    users = graph.users[tensor]
    if tensor in graph.integers:  # exact as it is, and its range does not depend on the samples
        return False
    if _holds_states(graph, tensor):
        return False
    if len(users) != 1:
        return len(users) > 1
    (user,) = users
    paired = isinstance(user.op, ops.Add | ops.Sub | ops.Mul | ops.Max | ops.Min) and len(user.variables) == 2
    return isinstance(user.op, _NEED_NARROW_INPUTS) or (paired and not accumulates(graph, tensor, user))


def _carried(node: AnyNode, encoding: Encoding) -> Encoding | None:
    """The encoding of the node's output, where it only moves its input's codes or rereads them."""
    op, x = node.op, node.inputs[0] if node.inputs else None
    if isinstance(op, ops.Movement) and not isinstance(op, ops.Expand):
        return encoding.moved(lambda array: op.carry(array, *node.shapes))
    if isinstance(op, ops.MaxPool):
        return encoding if encoding.axis in (None, 1) else None
    if (
        isinstance(op, ops.Add | ops.Mul)
        and node.variables == [x]
        and node.inputs[0].shape == node.output.shape
    ):
        numbers = node.inputs[1]
        if not numbers.varies_with_length:
            return (encoding.plus if isinstance(op, ops.Add) else encoding.times)(numbers.constant)
    return None
