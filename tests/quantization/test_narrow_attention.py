"""Attention gets 8 bits where the model's other noise hides theirs, and only there."""

import numpy as np
import pytest

import intone
from intone.ir import ops


def operand_bytes(net, beside, **options):
    """Of the product of queries and keys. `beside` scales a path that goes round the attention."""
    x = net.input([1, 24, 16])
    q, k, v = (net.MatMul(x, net.weights(16, 16)) for _ in range(3))
    mixed = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), axis=-1), v)
    path = net.save(net.Add(mixed, net.MatMul(x, beside * net.weights(16, 16))))
    model = intone.quantize(path, net.samples(64), **options)
    scores = next(x for x in model.program.values if x.op.is_product and ops.data_of(x.inputs[1]) is None)
    assert min(intone.evaluate(model, path, net.samples(16)).sqnr.values()) > 25
    return [np.dtype(x.dtype).itemsize for x in scores.inputs]


@pytest.mark.parametrize(("beside", "size"), [(100, 1), (0.01, 2)])
def test_the_measured_error_decides(net, beside, size):
    assert operand_bytes(net, beside) == [size, size]


def test_the_users_width_stands(net):
    assert min(operand_bytes(net, 100, activation_bits=16)) > 1
