import numpy as np
import pytest

from intone.core.dims import symbol
from intone.errors import VerificationError
from intone.ir import Program, Value, ops, trace

from support.programs import requantize, samples, variable, window
from support.random_programs import random_program


@pytest.mark.parametrize("seed", range(150))
def test_every_value_stays_in_its_range(seed):
    program = random_program(seed)
    for codes in samples(program, seed):
        for value, array in trace(program, codes):
            assert (array >= value.range.low).all(), value.op
            assert (array <= value.range.high).all(), value.op


def test_constant_weights_give_the_exact_bound():
    weights = np.random.default_rng(0).integers(-127, 128, (50, 1))
    y = Value(ops.MatMul(), variable("x", [1, 50], -20, 200), ops.constant(weights))
    worst = np.where(weights > 0, 200, -20), np.where(weights > 0, -20, 200)
    assert [y.range.most, y.range.least] == [(x * weights).sum() for x in worst]


def test_a_range_covers_partial_sums_and_padding():
    y = Value(ops.MatMul(), variable("x", [1, 2], 100, 100), ops.constant([[5], [-5]]))
    assert (y.range.least, y.range.most) == (-500, 500)
    padded = Value(
        ops.Conv(window([1], pad=1), np.array([900])), variable("x", [1, 4, 1]), ops.constant([[[1]]])
    )
    assert padded.range.most == 900


@pytest.mark.parametrize(("terms", "dtype"), [(66_311, np.int32), (66_312, np.int64)])
def test_a_long_sum_is_widened(terms, dtype):
    assert (
        Value(ops.MatMul(), variable("x", [1, terms]), ops.constant(np.full((terms, 1), 127))).dtype == dtype
    )


def test_an_open_sum_uses_the_bound():
    assert Value(ops.Reduce("sum", (0,)), variable("x", [symbol("n", 1000)])).range.most == 255_000


BIG, SMALL, OPEN = (
    variable("x", [1, 4], 0, 2**62),
    variable("x", [1, 4], 0, 9),
    variable("x", [symbol("n", 8)]),
)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (ops.Add(), (BIG, BIG), "overflow"),
        (ops.Mul(), (BIG, ops.constant([[4]])), "overflow"),  # 2^64, which is 0 in NumPy's int64
        (ops.MatMul(), (BIG, ops.constant(np.ones((4, 1), int))), "overflow"),
        (ops.Reduce("sum", (1,)), (BIG,), "overflow"),
        (requantize(hi=2**62, multiplier=4, shift=60), (BIG,), "overflow"),
        (requantize(hi=2**62, offset=2**62 - 1, shift=9), (BIG,), "overflow"),  # only when half is added
        (requantize(shift=-1), (SMALL,), "shift"),
        (requantize(shift=63), (SMALL,), "shift"),
        (requantize(lo=5, hi=4), (SMALL,), "empty"),
        (requantize(multiplier=[[1, 2, 3]]), (SMALL,), "match"),
        (ops.Shift("left"), (SMALL, variable("n", [1, 4], 0, 63)), "shift"),
        (ops.Div(), (SMALL, SMALL), "divisor"),
        (ops.Lookup(np.arange(9)), (SMALL,), "out of bounds"),
        (ops.Lookup(np.arange(5), 1), (SMALL,), "out of bounds"),
        (ops.Lookup(np.array([-(2**62), 2**62] * 4), 1), (SMALL,), "overflow"),
        (ops.Gather(1), (SMALL, ops.constant([4])), "out of bounds"),
        (ops.Gather(1), (SMALL, ops.constant([-1])), "out of bounds"),
        (ops.Gather(0), (OPEN, ops.constant([8])), "out of bounds"),  # at every length
        (ops.Slice((0, 2), (1, 3), (1, 1)), (SMALL,), "out of bounds"),
        (ops.Slice((1,), (symbol("n", 8),), (1,)), (OPEN,), "out of bounds"),
        (ops.Reshape((5,)), (SMALL,), "number of elements"),
        (ops.Reshape((8,)), (OPEN,), "number of elements"),
        (ops.Broadcast((2**40, 4)), (SMALL,), "elements"),
        (ops.Transpose((0, 0)), (SMALL,), "order"),
        (ops.Add(), (SMALL,), "inputs"),
    ],
)
def test_what_cannot_be_proven_is_refused(op, inputs, message):
    with pytest.raises(VerificationError, match=message):
        Value(op, *inputs)


def test_an_open_dimension_needs_an_input():
    with pytest.raises(VerificationError, match="no input gives"):
        Program.computing({"y": Value(ops.Broadcast((symbol("n", 4), 4)), SMALL)}, [])
