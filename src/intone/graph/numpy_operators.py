"""The canonical operators that ONNX Runtime lacks, in NumPy. Each takes one sample's inputs."""

from collections.abc import Callable

import numpy as np

from intone.core.channels import Array
from intone.graph import Node


def _top_k(node: Node, x: Array) -> Array:
    return np.argsort(-x if node.attributes["largest"] else x, -1, kind="stable")[
        ..., : node.output.shape[-1]
    ]


BY_HAND: dict[str, Callable[..., Array]] = {
    "Quantize": lambda node, x, *constants: node.attributes["quantizer"].codes(x, constants),
    "Recur": lambda node, *inputs: node.attributes["cell"].run(*inputs),
    "TopK": _top_k,
}
