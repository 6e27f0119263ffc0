"""A node's window, and which of its taps see the input."""

from collections.abc import Sequence

import numpy as np

from intone.core.channels import Array
from intone.graph import Node
from intone.importers.onnx.operators.window import padding_after
from intone.ir import ops


def window_of(node: Node, kernel: Sequence[int]) -> ops.Window:
    """`ceil_mode` becomes more padding after the input."""
    own = node.attributes
    after = padding_after(own, kernel, node.inputs[0].shape[2:], node.output.shape[2:])
    return ops.Window(
        tuple(kernel), own["strides"], own["dilations"], own["pads"][: len(kernel)], tuple(after)
    )


def places(window: ops.Window, positions: Sequence[int]) -> list[Array]:
    """For each axis, [positions, taps]: the input's coordinate under each tap."""
    axes = zip(positions, window.kernel, window.strides, window.dilations, window.before, strict=True)
    return [np.arange(n)[:, None] * step + np.arange(k) * gap - before for n, k, step, gap, before in axes]
