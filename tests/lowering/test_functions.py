"""Functions of one number, fused and as exporters spell them."""

import math

import numpy as np
import pytest

from intone import IntoneError, Session
from intone.codegen.fusion import fuse
from intone.core.encoding import Encoding
from intone.graph import Node, Tensor
from intone.graph import ops as real
from intone.ir import ops
from intone.lowering.rules.functions import ENTRY_BITS, shortest_lookup
from intone.quantization.plan import QParams

from support.networks import assert_same_bits, values_of


def gelu_by_tanh(n, x, cube):
    return n.Mul(n.Mul(x, 0.5), n.Add(n.Tanh(n.Mul(n.Add(x, n.Mul(cube, 0.044715)), 0.7978846)), 1.0))


FUNCTIONS = {
    **{
        op: lambda n, x, op=op: getattr(n, op)(x)
        for op in ("Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "Softplus", "Mish")
    },
    **{
        op: lambda n, x, op=op: getattr(n, op)(x, alpha=0.3)
        for op in ("HardSigmoid", "LeakyRelu", "Elu", "Swish")
    },
    "Gelu by attribute": lambda n, x: n.Gelu(x, approximate="tanh"),
    "Gelu by Erf": lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, math.sqrt(2))), 1.0)), 0.5),
    "Gelu by Tanh and Pow": lambda n, x: gelu_by_tanh(n, x, n.Pow(x, 3.0)),
    "Gelu by Tanh and Mul": lambda n, x: gelu_by_tanh(n, x, n.Mul(x, n.Mul(x, x))),
    "SiLU": lambda n, x: n.Mul(n.Sigmoid(x), x),
    "clipped and reversed": lambda n, x: n.Sub(n.Clip(n.Tanh(n.Neg(x)), -0.2, 0.9), x),
}


@pytest.mark.parametrize("case", FUNCTIONS)
def test_a_chain_is_one_table_in_its_products_kernel(net, case):
    net.opset = 24
    y = net.conv(FUNCTIONS[case](net, net.conv(net.input(["batch", 4, 6, 6]), 4, 8)), 8, 4)
    assert net.sqnr(net.quantize(y, weight_bits=16, activation_bits=16)) > 62
    model = net.quantize(y)
    assert net.sqnr(model) > 33
    assert len(values_of(model, ops.Lookup)) == 1
    assert [group.anchor.op.name for group in fuse(model.program)] == [
        "transpose",
        "conv",
        "conv",
        "transpose",
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"activation_bits": 8}, {"requantize": "shift"}, {"activation_scheme": "symmetric"}],
    ids=str,
)
def test_tensors_that_others_need_stay_outside_a_chain(net, options):
    x = net.input([1, 4, 6, 6])
    hidden = net.conv(net.Tanh(x), 4, 4)
    gate = net.Sigmoid(hidden)
    squeezed = net.Mul(hidden, net.HardSigmoid(net.conv(net.GlobalAveragePool(gate), 4, 4, 1)))
    by_channel = net.Tanh(net.Mul(gate, net.normal(4, 1, 1)))
    model = net.quantize(
        net.Mul(hidden, gate),
        gate,
        squeezed,
        by_channel,
        net.conv(hidden, 4, 2),
        net.conv(x, 4, 2),
        **options,
    )
    assert net.sqnr(model) > 28
    assert_same_bits(model, net.samples(1)[0], targets=(None, "portable"))


@pytest.mark.parametrize("reach", [0.01, 8, 100, 5000])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        (real.Tanh(), np.tanh),
        (real.Abs(), np.abs),
        (real.Gelu(), lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))),
        (real.HardSigmoid(0, 0.75), lambda x: x * 0 + 0.75),
    ],
)
def test_the_error_over_the_whole_domain(op, function, reach):
    reads, x = QParams(Encoding(reach / 2**14, 16_001), 0, 2**15 - 1), Tensor((1,))
    exact = function((np.arange(2**15) - 16_001) * reads.encoding.scale)
    lookup, scale = shortest_lookup(Node(op, (x,), x), reads)
    error = np.abs(lookup.evaluate([np.arange(2**15)], exact.shape) * scale - exact).max()
    assert error <= max(np.abs(np.diff(exact)).max() / 2, np.abs(exact).max() * 2 ** (1 - ENTRY_BITS))
    assert reach > 8 or function is np.abs or lookup.table.size <= 514


def test_a_sigmoid_stays_sharp_beside_large_inputs(net):
    x = np.r_[np.linspace(-4, 4, 62), -300, 300].astype(np.float32)[None]
    model = net.quantize(y := net.Sigmoid(net.input([1, 64])), samples=[{"x": x}])
    np.testing.assert_allclose(Session(model).run(x)[y], net.run({"x": x})[y], atol=0.01)


def test_a_power_of_negative_samples_is_refused(net):
    with pytest.raises(IntoneError, match=r'NaN or infinity at node "root"'):
        net.quantize(net.Pow(net.input([1, 4]), 0.25, name="root"))
