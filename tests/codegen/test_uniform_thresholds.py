import numpy as np
import pytest

from intone.codegen.uniform_thresholds import as_requantize
from intone.ir import Interval, Value, ops

from support.programs import model_of, variable
from support.targets import check, every_target


def threshold(steps, count=15, first=-7.3, direction=1):
    limits = np.ceil(np.multiply.outer(first + np.arange(count), steps)).astype(int)[:, None]
    return ops.Threshold(limits, np.array([-2]), np.array([direction]))


@pytest.mark.parametrize("ends", [(-30_000, 30_000), (-40, 100), (29_000, 30_000)])
@pytest.mark.parametrize("count", [7, 15, 255])
def test_even_steps_become_a_requantize_with_the_same_counts(count, ends):
    op = threshold(np.geomspace(1.13, 2999.37, 12), count)
    x = np.arange(ends[0], ends[1] + 1)[:, None].repeat(12, 1)
    line = as_requantize(op, variable("x", x.shape, *ends).range)
    np.testing.assert_equal(line.evaluate([x], x.shape) - 2, op.evaluate([x], x.shape))


@pytest.mark.parametrize("first", [-8, -3])
def test_so_do_steps_whose_ties_go_to_even(first):
    x, steps = np.arange(-3000, 3000)[:, None].repeat(3, 1), np.array([2, 32, 256])
    expected = np.clip(np.rint((x + 5) / steps), first, first + 15) - first
    limits = np.array([x[(expected > count).argmax(0), 0] for count in range(15)])[:, None]
    line = as_requantize(ops.Threshold(limits, np.array([0]), np.array([1])), Interval(-3000, 2999))
    np.testing.assert_equal(line.evaluate([x], x.shape), expected)


def test_uneven_steps_stay_comparisons():
    op = ops.Threshold(np.arange(15)[:, None] ** 2, np.array([0]), np.array([1]))
    assert as_requantize(op, variable("x", [4], -999, 999).range) is None


@every_target
def test_kernels_count_the_same(target):
    small, large = (variable(f"x{end}", [300, 11], -end, end) for end in (900, 2**24))
    steps = np.geomspace(1.5, 90, 11)
    check(
        model_of(
            Value(threshold(steps), small),
            Value(threshold(steps, direction=-1), small),
            Value(threshold(steps * 20_000), large),
        ),
        target,
    )
