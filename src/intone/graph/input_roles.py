"""What the graph's use of an input says about its values."""

from collections.abc import Callable, Iterator

from intone.graph.graph import MASKING, MOVEMENTS, Graph, Node, Tensor

_MASK_ARITHMETIC = (*MOVEMENTS, "Add", "Sub", "Mul", "Equal", "Less", "Where", "Concat", "Pad", "Quantize")


def integer_limit(graph: Graph, tensor: Tensor) -> tuple[int, str] | None:
    """The greatest value of an integer input whose least is 0, and its role in words."""
    users = _reached(graph, tensor, lambda node: node.op in (*MOVEMENTS, "Concat"))
    if sizes := [node.inputs[1].shape[0] for node, _ in users if node.op == "Embedding"]:
        return min(sizes) - 1, "an index into a table"
    return (1, "a mask") if _is_mask(graph, tensor) else None


def picked_among(graph: Graph, tensor: Tensor) -> int:
    """The longest axis along which an integer input picks, or 0."""
    users = _reached(
        graph, tensor, lambda node: node.op in (*MOVEMENTS, "Concat", "Clip", "Remainder", "Mul", "Add")
    )
    picks = (node for node, x in users if node.op == "Pick" and x is node.inputs[1])
    return max((node.inputs[0].shape[node.attributes["axis"]] for node in picks), default=0)


def _is_mask(graph: Graph, tensor: Tensor) -> bool:
    """Whether an integer input says, element by element, what a softmax sees."""

    def keeps_meaning(node: Node) -> bool:
        """A length is compared with positions, and a segment's number with others."""
        is_test = node.op in ("Equal", "Less")
        constants = [x.data for x in node.inputs if x.data is not None]
        with_bit = bool(constants) and constants[0].size == 1 and abs(constants[0].item()) <= 1
        return node.op in _MASK_ARITHMETIC and (with_bit or not is_test)

    users = list(_reached(graph, tensor, keeps_meaning))
    # A model that came quantized keeps its mask's constant within the logits' codes.
    is_coded = any(
        node.op == "Quantize" and node.inputs[1].constant.max() >= MASKING / 2**8 for node, _ in users
    )
    return any(node.op in ("Softmax", "Attend") and (is_coded or node.inputs[1] is x) for node, x in users)


def is_additive_mask(graph: Graph, tensor: Tensor) -> bool:
    """Whether a real input is added to logits, so that a huge negative value in it is a mask."""
    tests = (
        node for node, _ in _reached(graph, tensor, lambda node: node.op in MOVEMENTS) if node.op == "Less"
    )
    return any(
        x is not None and x.min() == x.max() == -MASKING for x in (node.inputs[0].data for node in tests)
    )


def _reached(graph: Graph, tensor: Tensor, passes: Callable[[Node], bool]) -> Iterator[tuple[Node, Tensor]]:
    """Each node that reads the tensor, or what follows from it through nodes that pass; and what it reads."""
    tensors = {tensor}
    for node in graph.nodes:
        for x in tensors.intersection(node.inputs):
            yield node, x
            if passes(node):
                tensors.add(node.output)
