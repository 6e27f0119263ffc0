"""Scalar expressions and vector statements as C."""

import operator

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from intone.codegen.operands import Operand
from intone.codegen.scalars import BLOCK, CHANNEL, ROW, Scalar, format_scalar
from intone.codegen.vectors import (
    Assign,
    Call,
    Interleave,
    Reference,
    Variable,
    call,
    format_statements,
    load,
)

NAMES = {"a": 7, "b": 3, "c": 11}
leaves = st.sampled_from(
    [(Scalar(name), number) for name, number in NAMES.items()] + [(0, 0), (1, 1), (5, 5)]
)


def combined(function, left, right):
    """The expression and its value. Only a `Scalar` is subtracted from or divided."""
    is_defined = function in (operator.add, operator.mul) or (isinstance(left[0], Scalar) and right[1] > 0)
    return tuple(map(function, left, right)) if is_defined else left


functions = st.sampled_from([operator.add, operator.sub, operator.mul, operator.floordiv])


@given(st.recursive(leaves, lambda parts: st.builds(combined, functions, parts, parts)))
def test_a_scalar_keeps_its_value_beside_any_operator(pair):
    scalar, value = pair
    assert eval(format_scalar(scalar).replace("/", "//"), dict(NAMES)) == value
    assert eval(f"2 * {scalar} * 3".replace("/", "//"), dict(NAMES)) == 6 * value


def test_an_address_never_leaves_its_array_on_the_way():
    assert str(Operand("rows", np.dtype("int8"), 0).address(ROW - BLOCK)) == "rows + (row - block)"


def statements():
    acc, step, x = Variable("acc", 32), Variable("step", 32), Variable("x", 64)
    rows = Operand("rows", np.dtype("uint8"), np.zeros(1))  # its name holds that of the counter
    return [
        Assign(acc, load(rows, ROW * 24 + CHANNEL)),
        Assign(step, None),
        Assign(acc, call("lookup_step", 32, "table", acc, Reference(step), "n"), declares=False),
        Assign(x, call("add", 64, acc, call("splat", 64, 2**40))),
        Call("store_i64", ("out", x, "n")),
    ]


def test_statements_for_one_vector():
    assert list(format_statements(statements())) == [
        "v32 acc = load_u8(rows + row * 24 + c, n);",
        "v32 step;",
        "acc = lookup_step32(table, acc, &step, n);",
        "v64 x = add64(widen(acc), splat64(INT64_C(1099511627776)));",
        "store_i64(out, x, n);",
    ]


def test_interleaved_statements():
    loop = "UNROLL for (int each = 0; each < height; each++) "
    assert list(format_statements(statements(), Interleave("row", "first + each", 4, "height"))) == [
        "v32 acc[4];",
        loop + "acc[each] = load_u8(rows + (first + each) * 24 + c, n);",
        "v32 step[4];",
        loop + "acc[each] = lookup_step32(table, acc[each], &step[each], n);",
        "v64 x[4];",
        loop + "x[each] = add64(widen(acc[each]), splat64(INT64_C(1099511627776)));",
        loop + "store_i64(out, x[each], n);",
    ]
