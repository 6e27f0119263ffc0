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


def test_a_refusal_names_the_cause_alone_and_offers_no_idle_cut(net):
    """What follows a node whose shape is unknown is not to blame. A cut there would leave only the table."""
    x = net.Gather(net.normal(500, 4), net.input([1, 3], "ids", np.int64))
    x = net.Mystery(x, domain="elsewhere", name="cause")
    y = net.MatMul(
        net.Reshape(x, net.Concat(net.Slice(net.Shape(x), [0], [2]), [4], axis=0)), net.normal(4, 4)
    )
    with pytest.raises(intone.IntoneError, match=r'Mystery.*"cause"') as caught:
        net.quantize(y, samples=[{"ids": np.array([[1, 2, 3]])}])
    assert len(str(caught.value).splitlines()) == 3
    assert "--cut" not in str(caught.value)
