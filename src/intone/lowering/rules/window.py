"""A node's window, and which of its taps see the input."""

from collections.abc import Sequence

import numpy as np

from intone.channels import Array
from intone.frontend import Node
from intone.ir import ops


def window_of(node: Node, kernel: Sequence[int]) -> ops.Window:
    """`ceil_mode` becomes more padding after the input."""
    strides, dilations, pads = (node.attributes[name] for name in ("strides", "dilations", "pads"))
    before, sizes, positions = pads[: len(kernel)], node.inputs[0].shape[2:], node.output.shape[2:]
    ends = (
        np.multiply(np.subtract(positions, 1), strides) + np.multiply(np.subtract(kernel, 1), dilations) + 1
    )
    return ops.Window(
        tuple(kernel), strides, dilations, before, tuple(np.maximum(ends - before - sizes, 0).tolist())
    )


def places(window: ops.Window, positions: Sequence[int]) -> list[Array]:
    """For each axis, [positions, taps]: the input's coordinate under each tap."""
    axes = zip(positions, window.kernel, window.strides, window.dilations, window.before, strict=True)
    return [np.arange(n)[:, None] * step + np.arange(k) * gap - before for n, k, step, gap, before in axes]
