"""What the graph's use of an input says about its values."""

from collections.abc import Callable, Iterator

from intone.core.encoding import MASKING
from intone.graph import ops
from intone.graph.graph import AnyNode, Graph, Tensor


def integer_limit(graph: Graph, tensor: Tensor) -> tuple[int, str] | None:
    """The greatest value of an integer input whose least is 0, and its role in words."""
    users = _reached(graph, tensor, lambda node: isinstance(node.op, ops.Movement | ops.Concat))
    if sizes := [node.inputs[1].largest[0] for node, _ in users if isinstance(node.op, ops.Embedding)]:
        return min(sizes) - 1, "an index into a table"
    return (1, "a mask") if _is_mask(graph, tensor) else None


def picked_among(graph: Graph, tensor: Tensor) -> int:
    """The longest axis along which an integer input picks, or 0."""
    passing = ops.Movement | ops.Concat | ops.Clip | ops.Remainder | ops.Mul | ops.Add
    users = _reached(graph, tensor, lambda node: isinstance(node.op, passing))
    sizes = (
        node.inputs[0].largest[node.op.axis]
        for node, x in users
        if isinstance(node.op, ops.Pick) and x is node.inputs[1]
    )
    return max(sizes, default=0)


def _is_mask(graph: Graph, tensor: Tensor) -> bool:
    """Whether an integer input says, element by element, what a softmax sees."""

    def keeps_meaning(node: AnyNode) -> bool:
        """A length is compared with positions, and a segment's number with others."""
        if isinstance(node.op, ops.Comparison):
            return any(x.number is not None and abs(x.number) <= 1 for x in node.inputs)
        passing = ops.Movement | ops.Add | ops.Sub | ops.Mul | ops.Where | ops.Concat | ops.Pad | ops.Quantize
        return isinstance(node.op, passing)

    users = list(_reached(graph, tensor, keeps_meaning))
    # A model that came quantized keeps its mask's constant within the logits' codes.
    is_coded = any(
        isinstance(node.op, ops.Quantize) and node.inputs[1].constant.max() >= MASKING / 2**8
        for node, _ in users
    )
    return any(
        isinstance(node.op, ops.Softmax | ops.Attend) and (is_coded or node.inputs[1] is x)
        for node, x in users
    )


def is_additive_mask(graph: Graph, tensor: Tensor) -> bool:
    """Whether a real input is added to logits, so that a huge negative value in it is a mask."""
    users = _reached(graph, tensor, lambda node: isinstance(node.op, ops.Movement))
    tests = (node for node, _ in users if isinstance(node.op, ops.Less))
    return tensor not in graph.integers and any(node.inputs[0].number == -MASKING for node in tests)


def _reached(
    graph: Graph, tensor: Tensor, passes: Callable[[AnyNode], bool]
) -> Iterator[tuple[AnyNode, Tensor]]:
    """Each node that reads the tensor, or what follows from it through nodes that pass; and what it reads."""
    tensors = {tensor}
    for node in graph.nodes:
        for x in tensors.intersection(node.inputs):
            yield node, x
            if passes(node):
                tensors.add(node.output)
