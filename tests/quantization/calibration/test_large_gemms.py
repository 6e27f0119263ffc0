"""The quick ways to a product's result, gradient and patches, against the operator's own."""

import numpy as np
import pytest

from intone.core.window import Window
from intone.graph import Node, Tensor, ops
from intone.graph.executor import Extent
from intone.quantization.calibration import large_gemms
from intone.quantization.calibration.im2col import Total, patches, weight_matrix


def product(seed):
    rng = np.random.default_rng(seed)

    def some(low, high, count):
        return tuple(rng.integers(low, high, count).tolist())

    if rank := seed % 4:
        groups, depth, outputs = [(1, 16, 32), (16, 1, 1), (3, 2, 5)][seed % 3]
        window = Window(*(some(*ends, rank) for ends in ((1, 4), (1, 3), (1, 3), (0, 4), (0, 4))))
        op, shape = ops.Conv(window, groups), (2, groups * depth, *some(5, 9, rank))
        sizes, count = (groups * outputs, depth, *window.kernel), groups * outputs
    else:
        op, shape, sizes, count = ops.Dense(), (2, 5, 7), (7, 3), 3
    x, weights, bias = (rng.normal(size=size).astype(np.float32) for size in ((3, *shape), sizes, count))
    node = Node(op, (Tensor(shape), Tensor.of(weights), Tensor.of(bias)), Tensor((1,)))
    return node, [x, weights[None], bias[None]]


@pytest.mark.parametrize("seed", range(36))
def test_the_runtime_gives_the_same_result_and_gradient(seed, monkeypatch):
    monkeypatch.setattr(large_gemms, "_LEAST_WORK", 0)
    (node, given), extent = product(seed), Extent(3, {})
    y = node.op.evaluate(*given)
    np.testing.assert_allclose(large_gemms.run(node, {node.inputs[0]: given[0]}, extent), y, atol=1e-3)
    assert node in large_gemms._sessions
    (pulled,), (expected,) = (
        large_gemms.pullback(node, extent, given, given)(y),
        node.op.pullback(given, given)(y),
    )
    np.testing.assert_allclose(pulled, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(36))
def test_patches_are_what_the_sums_read(seed):
    node, given = product(seed)
    y = np.moveaxis(node.op.evaluate(*given), node.op.channel_axis(given[0].ndim - 1) + 1, -1) - given[2][0]
    total, matrix = Total.of(node, given[0]), weight_matrix(node)
    terms = patches(node, given[0], np.arange(total.rows))
    sums = matrix.reshape(*matrix.shape[:2], -1) @ terms
    np.testing.assert_allclose(sums.reshape(y.shape[-1], -1).T, y.reshape(total.rows, -1), atol=1e-3)
    np.testing.assert_allclose(total.sum, terms.sum(2), atol=1e-3)
    assert patches(node, given[0], np.arange(0)).shape == (*terms.shape[:2], 0)
