"""The canonical operators that ONNX Runtime lacks, in NumPy. Each takes one sample's inputs."""

from collections.abc import Callable

import numpy as np

from intone.channels import Array
from intone.frontend import Node


def _top_k(node: Node, x: Array) -> Array:
    return np.argsort(-x if node.attributes["largest"] else x, -1, kind="stable")[
        ..., : node.output.shape[-1]
    ]


def _suppress(node: Node, boxes: Array, scores: Array) -> Array:
    limits, result, written = node.attributes, np.zeros(node.output.shape), 0
    first, second = boxes[..., :2], boxes[..., 2:]
    first, second = (first - second / 2, first + second / 2) if limits["is_centred"] else (first, second)
    for image, kind in np.ndindex(scores.shape[:2]):
        low, high = np.minimum(first[image], second[image]), np.maximum(first[image], second[image])
        areas, left = (high - low).prod(1), np.argsort(-scores[image, kind], kind="stable")
        left, stop = left[scores[image, kind, left] > limits["floor"]], written + limits["count"]
        while len(left) and written < stop:
            best, left = left[0], left[1:]
            shared = np.maximum(
                np.minimum(high[best], high[left]) - np.maximum(low[best], low[left]), 0
            ).prod(1)
            left = left[shared <= limits["overlap"] * (areas[best] + areas[left] - shared)]
            result[written], written = (image, kind, best, 1), written + 1
    return result


BY_HAND: dict[str, Callable[..., Array]] = {
    "Quantize": lambda node, x, *constants: node.attributes["quantizer"].codes(x, constants),
    "Recur": lambda node, *inputs: node.attributes["cell"].run(*inputs),
    "TopK": _top_k,
    "Suppress": _suppress,
}
