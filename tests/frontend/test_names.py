import numpy as np
import pytest

from support.networks import products


@pytest.mark.parametrize("operator", ["Gemm", "MatMul"])
def test_a_dense_layer_gets_its_width_by_operator(net, operator):
    y = net.Gemm(net.input([1, 8]), net.normal(4, 8), net.normal(4), transB=1)
    (product,) = products(net.quantize(y, layers={operator: {"activation_bits": 16}}))
    assert product.inputs[0].dtype == np.int16
