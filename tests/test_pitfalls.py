"""Ways in which integer runtimes have failed their users, where a case spans several packages."""

import math
import os
from fractions import Fraction

import numpy as np
import onnx
import pytest

import intone
from intone import Session
from intone.export import export
from intone.importers.onnx.runtime import float_session
from intone.ir import Value, ops

from support.imports import as_written, imported, run
from support.networks import products
from support.programs import model_of, requantize, variable


def test_numpy_c_and_onnx_follow_one_rule_of_rounding(tmp_path):
    numbers = [*range(-9, 10), 7984, -7984]
    x, half = variable("x", [len(numbers)], -8000, 8000), Fraction(1, 2)
    rules = {
        # 7984 gives 11.499, which two roundings make 12.
        Value(requantize(multiplier=1583594044, shift=40), x): lambda n: round(
            Fraction(n * 1583594044, 2**40)
        ),
        Value(requantize(shift=2), x): lambda n: math.floor(Fraction(n, 4) + half),
        Value(requantize(shift=2, ties="even"), x): lambda n: round(Fraction(n, 4)),
        Value(ops.Shift("right"), x, ops.constant(2)): lambda n: n // 4,
        Value(ops.Div(), x, ops.constant(6)): lambda n: n // 6,
    }
    model, codes = model_of(*rules), {"x": np.array(numbers, np.int16)}
    export(model, "onnx", tmp_path / "integer.onnx")
    for results in (
        Session(model, backend="reference").run_integer(codes).values(),
        Session(model).run_integer(codes).values(),
        float_session(tmp_path / "integer.onnx", "the export", 1).run(None, codes),
    ):
        assert [y.tolist() for y in results] == [list(map(rule, numbers)) for rule in rules.values()]


@pytest.mark.parametrize(("dtype", "code", "terms"), [("uint8", 255, 66_312), ("int16", -32768, 517)])
def test_the_shortest_sum_beyond_32_bits_is_widened_and_a_note_says_so(net, caplog, dtype, code, terms):
    net.opset = 21
    caplog.set_level("INFO", "intone")
    x = net.DequantizeLinear(net.input([1, terms], dtype=dtype), 1.0)
    y = net.MatMul(x, net.DequantizeLinear(np.full((terms, 1), 127, np.int8), 1.0), name="long")
    got = run(imported(net, y), np.full((1, terms), code), "native")
    assert abs(code * 127 * terms) > 2**31
    assert got.item() == pytest.approx(code * 127 * terms, rel=1e-7)
    assert 'node "long": its sums can reach' in caplog.text


@pytest.mark.parametrize("shape", [(), (1,)], ids=str)
def test_a_scale_may_have_rank_0_or_the_shape_1(net, shape):
    def encoding(scale, zero_point):
        return np.full(shape, scale), np.full(shape, zero_point)

    first, last = encoding(2.0**-5, np.uint8(120)), encoding(2.0**-3, np.int8(-7))
    x = net.DequantizeLinear(net.QuantizeLinear(net.input([1, 3, 4, 4]), *first), *first)
    codes = net.rng.integers(-127, 128, (5, 3, 3, 3), np.int8)
    y = net.Conv(x, net.DequantizeLinear(codes, *encoding(2.0**-7, np.int8(0))), pads=[1] * 4)
    model = imported(net, net.DequantizeLinear(net.QuantizeLinear(y, *last), *last))
    feed = net.samples(1)[0]
    np.testing.assert_array_equal(run(model, feed), as_written(net.path, feed))


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_softmax_has_the_axis_of_its_opset(net, opset):
    """Against NumPy, since ONNX Runtime reads neither the newest opsets nor all of the oldest."""
    net.opset = opset
    y = net.Softmax(net.Relu(net.input([1, 3, 4])), axis=1)
    samples = net.samples(4)
    powers = np.exp(np.maximum(samples[0]["x"], 0))
    want = powers / powers.sum(1 if opset >= 13 else (1, 2), keepdims=True)
    np.testing.assert_allclose(run(net.quantize(y, samples=samples), samples[0]), want, atol=1e-3)


def test_an_initializer_that_two_nodes_share_is_rounded_for_each(net):
    x, shared = net.input([1, 16]), net.constant(net.weights(16, 16))
    y = net.MatMul(net.Relu(net.MatMul(x, shared, name="coarse")), shared, name="fine")
    model = net.quantize(y, layers={"coarse": {"weight_bits": 3}, "fine": {"weight_bits": 16}})
    coarse, fine = (len(np.unique(ops.data_of(x.inputs[1]))) for x in products(model))
    assert coarse <= 8 and fine > 200


@pytest.mark.linux
def test_a_session_takes_the_cores_that_it_may_use(monkeypatch):
    model = model_of(variable("x", [1]))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert intone.Session(model, backend="reference").threads == 1
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("intone.core.system._quotas", lambda _: [32])
    assert intone.Session(model, backend="reference").threads == 32
