"""Expressions against Python's integers, at every length."""

import itertools
import operator

import numpy as np
import pytest

from intone import IntoneError
from intone.core import dims
from intone.core.guards import Guard, check_guards, nearest_lengths

M, N = dims.symbol("m", 6), dims.symbol("n", 13, 2)
EVERY = [{"m": m, "n": n} for m, n in itertools.product(range(1, 7), range(2, 14))]
PLAIN = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
    "<": operator.lt,
    "==": operator.eq,
}


def drawn(rng, depth):
    """An expression, and its value at every length."""
    if not depth or rng.random() < 0.15:
        leaf = ["m", "n", int(rng.integers(-4, 9))][rng.integers(3)]
        return {"m": M, "n": N}.get(leaf, leaf), [lengths.get(leaf, leaf) for lengths in EVERY]
    function = list(PLAIN)[rng.choice(8, p=[0.2, 0.2, 0.1, 0.2, 0.1, 0.1, 0.05, 0.05])]
    (a, first), (b, second) = drawn(rng, depth - 1), drawn(rng, depth - 1)
    if function == "//" and (dims.least(b) < 1 or rng.random() < 0.6):
        second = [b := int(rng.integers(1, 7))] * len(EVERY)
    return dims.FUNCTIONS[function](a, b), [
        int(PLAIN[function](*pair)) for pair in zip(first, second, strict=True)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_every_value_and_the_bounds_hold(seed):
    def as_in_c(function, a, b):
        assert function != "//" or a >= 0
        return int(PLAIN[function](a, b))

    rng = np.random.default_rng(seed)
    for _ in range(60):
        dim, values = drawn(rng, 4)
        assert dims.least(dim) <= min(values) <= max(values) <= dims.most(dim)
        assert dims.evaluate(dim, {"m": 1, "n": 2}) == values[0]
        for lengths, value in list(zip(EVERY, values, strict=True))[seed % 5 :: 5]:
            assert (
                dims.fold(dim, lambda x, at=lengths: x if isinstance(x, int) else at[x.name], as_in_c)
                == value
            )


def test_equal_sizes_compare_equal():
    assert (M + 1) * N * 8 // (N * M + N) == 8
    assert ((N - 1) // 2 + 1 - 1) // 2 + 1 == (N + 3) // 4
    assert 2 * (4 * (N // 4) // 2) == 4 * (N // 4)
    assert N // 2 + (N - N // 2) == N == dims.minimum(N, 13) == dims.maximum(2, N)
    assert dims.bounds(N - dims.minimum(N, 4)) == (0, 9)
    assert dims.bounds(N % 4) == (0, 3)
    assert (dims.less(N, N + 1), dims.equal(N, 1)) == (1, 0)


def test_a_guard_refuses_and_steers():
    guards = [Guard(dims.equal(N % 4, 0), "n is a multiple of 4")]
    assert nearest_lengths(dims.symbols_in([M, N]), guards, {"m": 0, "n": 7}) == {"m": 1, "n": 8}
    with pytest.raises(IntoneError, match="only where n is a multiple of 4, but n is 7"):
        check_guards(guards, {"n": 7})
