import numpy as np
import pytest

import intone

from support.networks import products


@pytest.mark.parametrize("operator", ["Gemm", "MatMul"])
def test_a_dense_layer_gets_its_width_by_operator(net, operator):
    y = net.Gemm(net.input([1, 8]), net.normal(4, 8), net.normal(4), transB=1)
    (product,) = products(net.quantize(y, layers={operator: {"activation_bits": 16}}))
    assert product.inputs[0].dtype == np.int16


def test_a_model_in_another_form_is_told_the_missing_step(net):
    module = type("Module", (), {"state_dict": None})()
    with pytest.raises(intone.IntoneError, match=r"torch\.onnx\.export"):
        intone.quantize(module, net.samples())
    with pytest.raises(intone.IntoneError, match="Make one from an ONNX model"):
        intone.load(net.save(net.Relu(net.input([1]))))
