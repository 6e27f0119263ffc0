"""The error bounds that docs/arithmetic.md states, on the operators that the rules emit."""

import math

import numpy as np
import pytest

from intone import Session
from intone.core.encoding import Encoding
from intone.graph import Graph, Node, Tensor
from intone.graph import ops as real
from intone.ir import Origin, interpret
from intone.lowering.builder import Builder, Quantized
from intone.lowering.rules import singular, softmax
from intone.lowering.rules.norms import unit_length
from intone.lowering.rules.per_token import Rows
from intone.quantization.plan import PerTokenScale, Plan

from support.programs import model_of, variable

BUILD = Builder(Plan(Graph((), (), ()), {}, {}), Origin(), "narrow")


def results(outputs, **codes):
    return [y.astype(np.float64) for y in interpret(model_of(*outputs).program, codes).values()]


def test_the_exponential_of_softmax_at_every_code():
    distances = np.arange((16 << softmax.LOGIT_BITS) + 1)
    exact = np.exp(-distances / 2**softmax.LOGIT_BITS)
    error = np.abs(softmax.exponential().evaluate([distances], distances.shape) / 2**softmax.EXP_BITS - exact)
    assert (error <= 3.1e-5 * exact + 2**-22).all()


@pytest.mark.parametrize("scale", [2.0**-24, 3.3e-6, 2.1e-5, 1.0876e-2 / 64, 1e-3, 0.011, 0.3, 20.0])
def test_the_exponential_of_attention_at_every_code(scale):
    lookup, farthest = softmax.attention_exponential(scale)
    distances = np.r_[np.arange(0, farthest, 1 + (farthest >> 22)), farthest]  # a dense sample, at 2^-24
    got, exact = lookup.evaluate([distances], distances.shape), np.exp(-distances * scale)
    assert (np.abs(got / softmax.WEIGHT_ONE - exact) <= 6e-5 * exact + 1 / softmax.WEIGHT_ONE).all()
    assert (got[0], got[-1]) == (softmax.WEIGHT_ONE, 0)


def test_the_reciprocal_of_softmax(net):
    """Two logits, at every distance that the table tells apart: sums from 1 to 2. Then sums up to 4,096."""
    distances = np.arange(1 << 16) / 2**12
    for logits in (np.stack([0 * distances, -distances], 1), np.tri(4096)[::13] * 16 - 16):
        x = variable("x", logits.shape, -(2**16), 0)
        y = softmax.shares(BUILD, x, None, 1)
        powers = softmax.exponential().evaluate([(logits * -(2**12)).astype(int)], logits.shape)
        (got,) = results([y.codes], x=(logits * 2**12).astype(int))
        exact = powers / powers.sum(1, keepdims=True)
        assert (np.abs(got * y.scale - exact) <= 2**-25 + exact * logits.shape[1] * 2**-30).all()


@pytest.mark.parametrize("count", [2, 197, 8192])
def test_the_reciprocal_of_attention(count):
    rng, top = np.random.default_rng(0), softmax.WEIGHT_ONE
    weights = (
        rng.random((2**20 // count, count)) ** np.geomspace(1e-4, 1e5, 2**20 // count)[:, None] * top
    ).astype(int)
    weights[:, 0] = top
    values = np.c_[np.full(count, 4095), np.full(count, -4095), rng.integers(-4095, 4096, count)]
    given = Quantized(variable("v", values.shape, -4095, 4095), Encoding(1.0))
    y = softmax.weighted_mean(BUILD, variable("w", weights.shape, 0, top), given)
    (got,) = results([y.codes], w=weights, v=values)
    assert np.abs(got * y.scale - weights @ values / weights.sum(1, keepdims=True)).max() <= 0.22


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_reciprocal_of_a_row_step_at_every_step(symmetric):
    limit, scale = 2**19 - 1, PerTokenScale(8, symmetric)
    high = np.r_[np.arange(0, limit, 61), limit][:, None]
    codes = np.concatenate([np.rint(high * np.linspace(low, 1, 97)) for low in (-1, -0.37, 0)]).astype(int)
    rows = Rows.of(BUILD, variable("x", codes.shape, -limit, limit), scale)
    narrow, zero, step = results([rows.codes, rows.zero, rows.step], x=codes)
    np.testing.assert_array_equal(step, scale.apply(codes)[1])
    assert np.unique(step).size == step.max()
    assert np.abs(narrow - zero - codes / step).max() <= 0.501


@pytest.mark.parametrize("count", [2, 384, 4096])
def test_the_square_root_and_its_reciprocal_at_every_magnitude(count):
    limit, rng = 2**22, np.random.default_rng(0)
    sizes = np.geomspace(1, limit, 2**20 // count)[:, None]
    codes = np.rint(
        rng.uniform(-1, 1, (len(sizes), count)) ** rng.choice([1, 9], sizes.shape) * sizes
    ).astype(int)
    codes[0], codes[-1] = 0, limit
    y = unit_length(BUILD, variable("x", codes.shape, -limit, limit), (1,), 0.0)
    (got,) = results([y.codes], x=codes)
    length = np.maximum(np.sqrt(np.square(codes, dtype=float).sum(1, keepdims=True)), 1)
    exact = codes / length
    assert (np.abs(got * y.scale - exact) <= 2**-22 + np.abs(exact) * (2**-29 + 1 / (4 * length))).all()


GELUS = {
    "none": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("form", GELUS)
@pytest.mark.parametrize("reach", [1, 7.9, 30, 250])
def test_gelu_at_every_code(net, form, reach):
    net.opset = 20
    ends = np.tile(np.array([[-reach, reach]], np.float32), 32)
    model = net.quantize(y := net.Gelu(net.input(["batch", 64]), approximate=form), samples=[{"x": ends}])
    x = np.linspace(-2 * reach, 2 * reach, 2**22, dtype=np.float32).reshape(
        -1, 64
    )  # four to a code, at least
    assert np.abs(Session(model).run(x)[y] - GELUS[form](x.astype(float))).max() <= 1.7e-3


def test_the_logarithm_and_the_root_at_every_magnitude():
    codes = np.r_[1 : 2**17, np.geomspace(2**17, 2**40, 200_000).astype(np.int64)]
    x, tensor = Quantized(variable("x", [len(codes)], 0, 2**40), Encoding(1.0)), Tensor(codes.shape)
    log = singular.logarithm(BUILD, Node(real.Log(), (tensor,), tensor), x)
    root = singular.power(BUILD, Node(real.Power(0.5), (tensor,), tensor), x)
    logs, roots = results([log.codes, root.codes], x=codes)
    assert np.abs(logs * log.scale - np.log(codes)).max() <= 4.7e-5
    assert (np.abs(roots * root.scale - np.sqrt(codes)) <= 1.6e-5 * np.sqrt(codes) + 2**20 * 2**-28).all()
