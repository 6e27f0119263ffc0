import tracemalloc

import numpy as np
import pytest

import intone
from intone.core.encoding import Encoding
from intone.graph import Node, Tensor, ops
from intone.quantization.moments import Moments
from intone.quantization.options import LayerOptions
from intone.quantization.plan import QParams
from intone.quantization.weights import Layer, round_weights, with_fitted_bias


@pytest.mark.parametrize(("is_rectified", "share"), [(False, 0.1), (True, 0)])
def test_a_common_factor_moves_no_bias_before_a_relu(is_rectified, share):
    """The inputs come a tenth too small. That moves no threshold of a ReLU, but a correction would."""
    weights, mean = -np.random.default_rng(0).random((32, 4)), np.full((1, 32), 50.0)
    node = Node(ops.Dense(), (Tensor((1, 32)), Tensor.of(weights), Tensor.of(np.zeros(4))), Tensor((1, 4)))
    layer = Layer(node, LayerOptions(), 16, QParams(Encoding(1.0), 0, 255), None, is_rectified)
    bias = with_fitted_bias(layer, round_weights(layer, None), mean, Moments(0.9 * mean, [], 0)).bias
    np.testing.assert_allclose(bias, share * (mean @ weights)[0], atol=0.05)


def test_the_covariance_of_a_long_thin_layer_follows_its_weights(net):
    path = net.save(net.MatMul(net.input([1, 20_000]), net.weights(2, 20_000).T))
    samples = net.samples(16)
    tracemalloc.start()
    model = intone.quantize(path, samples)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 150 << 20  # blocks of 4,608 terms take 700 MB
    assert intone.evaluate(model, path, net.samples(8)).sqnr.popitem()[1] > 30
