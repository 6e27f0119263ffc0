"""Folding neighbours into Conv and Dense: BatchNorm and biases after them, zero padding before."""

import dataclasses

import numpy as np

from intone.core import channels
from intone.graph.graph import PRODUCTS, Graph, Node, Tensor
from intone.graph.ops.resampling import for_each_phase


def channel_axis(product: Node) -> int:
    """Of a Conv's or a Dense's input, and of its output."""
    return 1 if product.op == "Conv" else product.output.rank - 1


def simplify(graph: Graph) -> Graph:
    producers: dict[Tensor, Node] = {}
    for node in graph.nodes:
        earlier = producers.get(node.inputs[0])
        merged = None
        if earlier and earlier.op == "Pad" and node.op == "Conv":
            merged = _padded(node, earlier)
        elif earlier and earlier.op in PRODUCTS and graph.sole_user(earlier.output):
            merged = _scaled(earlier, node)
        elif earlier and graph.sole_user(earlier.output) and (early := _before_interleaving(earlier, node)):
            source = producers[early.inputs[0]]
            producers[early.output] = (source.op == "Conv" and _scaled(source, early)) or early
            merged = dataclasses.replace(earlier, inputs=(early.output,), output=node.output)
        producers[node.output] = merged or node
    return graph.with_nodes(list(producers.values()))


def _before_interleaving(interleave: Node, node: Node) -> Node | None:
    """A per-channel node after a transposed convolution, moved up to its sums."""
    x, constants = interleave.inputs[0], [own.data for own in node.inputs[1:] if own.data is not None]
    if interleave.op != "Interleave" or node.op not in ("Add", "Mul", "Clip") or len(node.variables) > 1:
        return None
    numbers = list(map(channels.compact, constants))
    if channels.long_axes(*numbers) not in ([], [1]) or node.output.shape != interleave.output.shape:
        return None
    spread = (for_each_phase(interleave, own).reshape(1, -1, *[1] * (x.rank - 2)) for own in numbers)
    return dataclasses.replace(node, inputs=(x, *map(Tensor.of, spread)), output=Tensor(x.shape))


def _padded(conv: Node, pad: Node) -> Node | None:
    amounts = np.reshape(pad.attributes["pads"], (2, -1))
    if pad.attributes["value"] or amounts[:, :2].any():
        return None
    pads = tuple((amounts[:, 2:].ravel() + conv.attributes["pads"]).tolist())
    inputs = (pad.inputs[0], *conv.inputs[1:])
    return dataclasses.replace(conv, inputs=inputs, attributes={**conv.attributes, "pads": pads})


def _scaled(product: Node, node: Node) -> Node | None:
    """The product with a following per-channel Mul or Add inside it."""
    if (
        node.op not in ("Add", "Mul")
        or node.inputs[1].data is None
        or node.output.shape != product.output.shape
        or (node.op == "Mul" and product.inputs[1].grid is not None)  # its codes and scales stay as they are
    ):
        return None
    numbers = channels.compact(node.inputs[1].constant)
    if channels.long_axes(numbers) not in ([], [channel_axis(product)]):
        return None
    x, weights, bias = product.inputs
    if node.op == "Mul":
        factor = channels.along(numbers, 0 if product.op == "Conv" else 1, weights.rank)
        weights = Tensor.of(weights.constant * factor, weights.name)
    bias = Tensor.of((np.multiply if node.op == "Mul" else np.add)(bias.constant, numbers.ravel()))
    return dataclasses.replace(product, inputs=(x, weights, bias), output=node.output)
