"""The reference results, against Python's integers and fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intone.ir import Program, Value, format_program, interpret, ops

from support.programs import requantize, variable, window


def run(value, **codes):
    return interpret(Program.computing({"y": value}, []), {k: np.array(v) for k, v in codes.items()})["y"]


def test_requantize_rounds_once():
    op = requantize(multiplier=1583594044, shift=40)  # 11.499, which two roundings make 12
    assert run(Value(op, variable("x", [1], 0, 10_000)), x=[7984]) == [11]


@pytest.mark.parametrize(
    ("ties", "expected"),
    [("up", [-2, -1, 0, 1, 2, 3]), ("even", [-2, -2, 0, 0, 2, 2]), ("away", [-3, -2, -1, 1, 2, 3])],
)
def test_ties(ties, expected):
    value = Value(requantize(shift=1, ties=ties), variable("x", [6], -5, 5))
    assert run(value, x=[-5, -3, -1, 1, 3, 5]).tolist() == expected


@given(
    st.integers(-(2**30), 2**30),
    st.integers(-(2**30), 2**30),
    st.integers(0, 50),
    st.sampled_from(["up", "even", "away"]),
)
def test_requantize_is_its_formula(x, multiplier, shift, ties):
    op = requantize(
        lo=-(2**29),
        origin=77,
        multiplier=multiplier,
        offset=-5,
        shift=shift,
        zero_point=3,
        y_max=2**40,
        ties=ties,
    )
    exact = Fraction((max(x, -(2**29)) - 77) * multiplier - 5, 2**shift)
    rounded = round(exact) if ties == "even" else math.floor(exact + Fraction(1, 2))
    if ties == "away" and exact < 0:
        rounded = math.ceil(exact - Fraction(1, 2))
    assert run(Value(op, variable("x", [1], -(2**30), 2**30)), x=[x]) == [min(rounded + 3, 2**40)]


def test_division_and_shifts_round_down():
    x, codes = variable("x", [4], -7, 7), [-7, -1, 1, 7]
    assert run(Value(ops.Div(), x, ops.constant(2)), x=codes).tolist() == [-4, -1, 0, 3]
    assert run(Value(ops.Shift("right"), x, ops.constant(1)), x=codes).tolist() == [-4, -1, 0, 3]


def test_lookup_interpolates():
    value = Value(ops.Lookup(np.array([0, 10, -10]), 2), variable("x", [8], 0, 7))
    assert run(value, x=range(8)).tolist() == [0, 3, 5, 8, 10, 5, 0, -5]


@pytest.mark.parametrize("limit", [100, 2**29])  # in float64, and beyond what it holds
def test_conv_is_a_sum_of_products(limit):
    rng = np.random.default_rng(0)
    x, w, pad = rng.integers(-limit, limit, (1, 7, 4)), rng.integers(-limit, limit, (6, 3, 2)), [1, -2, 3, 4]
    op = ops.Conv(ops.Window((3,), (2,), (2,), (2,), (1,)), np.reshape(pad, (1, 1, 4)), groups=2)
    got = run(Value(op, variable("x", x.shape, -limit, limit), ops.constant(w)), x=x)
    padded = [pad, pad, *x[0].tolist(), pad]
    for at, out in itertools.product(range(3), range(6)):
        terms = itertools.product(range(3), range(2))
        assert got[0, at, out] == sum(
            padded[2 * at + 2 * k][out // 3 * 2 + c] * int(w[out, k, c]) for k, c in terms
        )


def test_text_form():
    conv = Value(ops.Conv(window([1]), np.array([0])), variable("x", [1, 5, 2]), ops.constant([[[3, -2]]]))
    program = Program.computing({"y": Value(ops.Reduce("max", (1,)), conv)}, [])
    assert format_program(program).splitlines() == [
        '%0: u8[1,5,2] in [0, 255] = input("x")',
        "@1: i8[1,1,2] in [-2, 3] = constant()",
        "%2: i16[1,5,1] in [-510, 765] = conv(%0, @1, kernel=[1], strides=[1], dilations=[1], before=[0], "
        "after=[0], pad_value=0)",
        "%3: i16[1,1,1] in [-510, 765] = reduce(%2, kind=max, axes=[1])",
        'return "y": %3',
    ]
