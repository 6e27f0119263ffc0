"""Where tensors are rounded. Everywhere else values stay as wide as their producer left them.

A point is an input, a tensor that a product, a table or a normalisation reads, or a wide one that would go
to memory. It also serves the tensors that follow from it without loss, such as its transpose. Sites depend
on the graph alone, so statistics gathered at them serve every choice of options.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import Graph, Node, Tensor
from intone.graph.dynamic_range import find_hdr, is_filter_bank, is_singular
from intone.graph.graph import MOVEMENTS, PRODUCTS
from intone.graph.passes.gemm_fusion import channel_axis
from intone.quantization.prequantized import find_prequantized

_MOST_CHANNELS = 8192  # each has a histogram
_GIVE_TOKENS = ("Embedding", "Normalize", "Attend")
_NEED_NARROW_INPUTS = ("AveragePool", "ReduceSum", "ReduceMean", "Resample")


@dataclass(frozen=True, eq=False)
class Use:
    """A product that reads a point, through `path`."""

    node: Node
    path: tuple[Node, ...]

    def carry(self, encoding: Encoding) -> Encoding | None:
        """The encoding with which the point's codes arrive, if the product can take it."""
        for node in self.path:
            moved = _carried(node, encoding)
            if moved is None:
                return None
            encoding = moved
        allowed = (None, channel_axis(self.node)) if self.node.op in PRODUCTS else (None,)
        return encoding if encoding.axis in allowed else None

    def channels(self, point: Tensor, axis: int | None) -> tuple[Array, Array] | None:
        """For each channel that arrives: which of the point's it is, and by what it was multiplied."""
        count = 1 if axis is None else point.shape[axis]
        unit = self.carry(Encoding(1.0))
        numbered = self.carry(Encoding(channels.along(np.arange(count) + 1, axis or 0, point.rank)))
        if unit is None or numbered is None:
            return None
        size = self.node.inputs[0].shape[channel_axis(self.node)]
        numbers = np.rint(numbered.scale / unit.scale).astype(np.int64) - 1
        return channels.spread(numbers, size), channels.spread(unit.scale, size)


@dataclass(frozen=True, eq=False)
class QuantPoint:
    tensor: Tensor
    axis: int | None  # along which every use can take a scale for each channel
    uses: tuple[Use, ...] = ()
    per_token: bool = False  # its products scale each row at run time, because tokens differ so in size
    is_hdr: bool = False  # it leads to a steep function, so its small values matter too


def find_points(graph: Graph) -> dict[Tensor, QuantPoint]:
    """In the order of the graph."""
    given = find_prequantized(graph)
    reads = [(node, x) for node in graph.nodes for x in _multiplied(graph, node) if x not in given.tight]
    uses: dict[Tensor, list[Use]] = {terminal.tensor: [] for terminal in graph.inputs}
    chains = [(node, _sources(graph, node, x)) for node, x in reads]
    wanted = {*uses, *(_relabelled(node, chain)[0] for node, chain in chains)}
    for node, chain in chains:
        tensor, path = next(link for link in reversed(chain) if link[0] in wanted)
        uses.setdefault(tensor, []).append(Use(node, path))
    points, narrow, tokens = {}, set(), set[Tensor]()
    fine, joined = find_hdr(graph), _joined(graph)
    for tensor in graph.users:
        producer = graph.producers.get(tensor)
        follows = producer and producer.inputs[0] in narrow and _carried(producer, Encoding(1.0))
        if producer and (producer.op in _GIVE_TOKENS or tokens.intersection(producer.inputs)):
            tokens.add(tensor)
        is_read = any(user.op in ("Function", "Normalize") for user in graph.users[tensor])
        is_exact = follows or tensor in joined or (tensor in fine and _is_term_of_power(graph, tensor))
        is_stored = not is_exact and _goes_to_memory(graph, tensor)
        # The proof gives what a steep function returns no useful range.
        is_kept = is_read or is_stored or (producer is not None and is_singular(graph, producer))
        if tensor in uses or (is_kept and tensor not in given.known):
            own = tuple(uses.get(tensor, ()))
            per_token = (
                tensor in tokens
                and {use.node.op for use in own} == {"Dense"}
                and not has_prequantized_weights(own)
            )
            is_hdr = tensor in fine and all(x.node.output in fine and is_filter_bank(x.node) for x in own)
            points[tensor] = (
                QuantPoint(tensor, None, own, is_hdr=True)
                if is_hdr
                else QuantPoint(tensor, _axis(tensor, own), own, per_token)
            )
        if tensor in points or follows:
            narrow.add(tensor)
    return points


def _joined(graph: Graph) -> set[Tensor]:
    """Concatenations, as they move on. Their parts keep their own scales, as boxes and scores need to."""
    joined: set[Tensor] = set()
    for node in graph.nodes:
        if node.op == "Concat" or (node.op in (*MOVEMENTS, "Pick") and node.inputs[0] in joined):
            joined.add(node.output)
    return joined


def _is_term_of_power(graph: Graph, tensor: Tensor) -> bool:
    """Whether it is a product of two points that is only added, as in `re * re + im * im`."""
    producer, user = graph.producers.get(tensor), graph.sole_user(tensor)
    return bool(
        producer and producer.op == "Mul" and len(producer.variables) == 2 and user and user.op == "Add"
    )


def has_prequantized_weights(uses: Sequence[Use]) -> bool:
    """Those can take up no differences between channels."""
    return any(use.node.op in PRODUCTS and use.node.inputs[1].grid is not None for use in uses)


def accumulates(graph: Graph, tensor: Tensor, node: Node) -> bool:
    """Whether the other operand of a sum can be added to `tensor` while that is still in registers."""
    if node.op not in ("Add", "Sub") or graph.sole_user(tensor) is not node:
        return False
    return tensor is max(node.variables, key=graph.order.__getitem__)


def _multiplied(graph: Graph, node: Node) -> list[Tensor]:
    """The variables that a product reads. One of whole numbers, such as a running count, rounds nothing."""
    if node.op == "Attend":
        return [x for x in node.inputs[2:] if x.data is None]
    return node.variables if node.op in (*PRODUCTS, "MatMul") and node.output not in graph.integers else []


_Link = tuple[Tensor, tuple[Node, ...]]


def _sources(graph: Graph, node: Node, tensor: Tensor) -> list[_Link]:
    """The tensor, then each earlier one whose codes the product could read as well, with the path."""
    chain: list[_Link] = [(tensor, ())]
    while producer := graph.producers.get(chain[-1][0]):
        path = (producer, *chain[-1][1])
        if Use(node, path).carry(Encoding(1.0)) is None:
            break
        chain.append((producer.inputs[0], path))
    return chain


def _relabelled(reader: Node, chain: Sequence[_Link]) -> _Link:
    """The earliest link that holds the very same numbers. Its channels are the producer's own.

    Queries and keys are scaled after their heads are split, which changes no code either.
    """
    passed = ("Reshape", "Transpose") if reader.op in PRODUCTS else ("Reshape", "Transpose", "Mul")
    return [link for link in chain if all(node.op in passed for node in link[1])][-1]


def _axis(tensor: Tensor, uses: Sequence[Use]) -> int | None:
    if not uses or any(use.node.op not in PRODUCTS for use in uses):
        return None
    long = [
        axis for axis, size in enumerate(tensor.dims) if isinstance(size, int) and 1 < size <= _MOST_CHANNELS
    ]
    return next((axis for axis in long if all(use.channels(tensor, axis) for use in uses)), None)


def _holds_states(graph: Graph, tensor: Tensor) -> bool:
    """A recurrence has rounded those already, each at a scale that suits it."""
    while (node := graph.producers.get(tensor)) and node.op == "Slice":
        tensor = node.inputs[0]
    return node is not None and node.op == "Recur"


def _goes_to_memory(graph: Graph, tensor: Tensor) -> bool:
    users = graph.users[tensor]
    if tensor in graph.integers:  # exact as it is, and its range does not depend on the samples
        return False
    if _holds_states(graph, tensor):
        return False
    if len(users) != 1:
        return len(users) > 1
    (user,) = users
    paired = user.op in ("Add", "Sub", "Mul", "Max", "Min") and len(user.variables) == 2
    return user.op in _NEED_NARROW_INPUTS or (paired and not accumulates(graph, tensor, user))


def _carried(node: Node, encoding: Encoding) -> Encoding | None:
    """The encoding of the node's output, where it only moves its input's codes or rereads them."""
    x, y, attributes, axis = node.inputs[0], node.output, node.attributes, encoding.axis
    match node.op:
        case "Reshape":
            return encoding.moved(lambda array: channels.reshaped(array, x.dims, y.dims))
        case "Transpose":
            return encoding.moved(lambda array: channels.transposed(array, attributes["perm"]))
        case "Gather":
            return encoding if axis != attributes["axis"] else None
        case "MaxPool":
            return encoding if axis in (None, 1) else None
        case "Slice" if axis is not None:
            picks = attributes["starts"][axis] + attributes["steps"][axis] * np.arange(y.shape[axis])
            return encoding.moved(lambda array: array.take(picks, axis) if array.size > 1 else array)
        case "Slice":
            return encoding
        case "Add" | "Mul" if (
            node.inputs[1].data is not None and x.shape == y.shape and not node.inputs[1].varies_with_length
        ):
            return (encoding.plus if node.op == "Add" else encoding.times)(node.inputs[1].data)
    return None
