"""Which tensors of a model that came quantized need no samples, because the file decides their ranges."""

from dataclasses import dataclass

from intone.graph import AnyNode, Graph, Tensor, ops

_SUMS = ops.Gemm | ops.MatMul
_MOST_TIGHT_BITS = 16


@dataclass(frozen=True)
class Prequantized:
    """The proof gives each of `known` a range. After a product, that is far wider than what occurs."""

    known: set[Tensor]
    tight: set[Tensor]  # no product lies between it and the quantizers, so another can read it


def find_prequantized(graph: Graph) -> Prequantized:
    inputs = (terminal.tensor for terminal in graph.inputs if graph.is_quantized)
    found = _following(graph, {x for x in inputs if x in graph.integers or quantizers_of(graph, x)})
    products = (node.output for node in graph.nodes if isinstance(node.op, _SUMS))
    if graph.has_quantizers or all(y in found.known or y in graph.integers for y in products):
        return found
    # Only weights came quantized, and samples are needed anyway. Calibrated codes are far narrower.
    return _following(graph, set())


def _following(graph: Graph, inputs: set[Tensor]) -> Prequantized:
    known, tight = set(inputs), set(inputs)
    for node in graph.nodes:
        needed = tight if isinstance(node.op, _SUMS) else known
        if isinstance(node.op, ops.Quantize) or needed.issuperset(node.variables):
            known.add(node.output)
            if _is_tight(node, tight):
                tight.add(node.output)
    return Prequantized(known, tight)


def _is_tight(node: AnyNode, tight: set[Tensor]) -> bool:
    if isinstance(node.op, ops.Quantize):
        return node.op.high - node.op.low < 2**_MOST_TIGHT_BITS or node.inputs[0] in tight
    if isinstance(node.op, ops.Normalize | ops.Softmax | ops.Comparison):
        return True
    return not isinstance(node.op, _SUMS) and tight.issuperset(
        node.variables[-1:] if isinstance(node.op, ops.Attend) else node.variables
    )


def quantizers_of(graph: Graph, tensor: Tensor) -> list[list[AnyNode]]:
    """Each path from a tensor to a quantizer, if all of its uses are such and only scale and move it."""
    paths = []
    for node in graph.users[tensor]:
        is_scaling = isinstance(node.op, ops.Add | ops.Mul) and node.inputs[1].data is not None
        is_passed = isinstance(node.op, ops.Movement | ops.Clip | ops.MaxPool) or (
            is_scaling and node.output.shape == tensor.shape
        )
        rest = (
            [[]]
            if isinstance(node.op, ops.Quantize)
            else quantizers_of(graph, node.output)
            if is_passed
            else []
        )
        if not rest or (isinstance(node.op, ops.Mul) and not node.inputs[1].constant.all()):
            return []
        paths += [[node, *path] for path in rest]
    return [] if tensor in graph.results else paths
