"""Each against the real function that it stands for."""

import numpy as np
import pytest

from intone import IntoneError
from intone.core.exp2 import exp2
from intone.ir import Program, Value, ops
from intone.ir.ops.attention import SCORE_BITS, VALUE_BITS
from intone.ir.ops.block_float import LIMIT, MOST_CODE, narrowed

from support.programs import as_model
from support.wide_programs import block_matmul, block_weights, rows, wide_model


def wide(*shape, name="x", limit=LIMIT):
    return Value(ops.Input(name, shape, -limit, limit))


@pytest.mark.parametrize("budget", [1, 5000, 2**16, 2**31])
def test_a_narrowed_row_keeps_its_budget(budget):
    x = rows(np.random.default_rng(0), 200, [300], LIMIT)
    codes, exponent = narrowed(x, budget)
    assert np.abs(codes).max() <= MOST_CODE and np.abs(codes).sum(1).max() <= budget + 300
    assert (np.abs((codes << exponent) - x) <= 2.0**exponent / 2).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_block_matmul_is_within_the_rounding_of_its_rows(seed):
    rng = np.random.default_rng(seed)
    (weights, matrix), x = block_weights(rng, 45, 100), rows(rng, 60, [100], LIMIT)
    op, factors = block_matmul(weights, 4), weights.scales / 2.0**36
    steps = 2.0 ** narrowed(x, op.budget)[1]
    error = steps * (np.abs(matrix).sum(1) * factors / 2 * (steps > 1) + 1) + 1
    assert (
        np.abs(op.evaluate([x], (60, 45)) - np.clip(x @ matrix.T * factors, -LIMIT, LIMIT)) <= error
    ).all()
    gathered = ops.BlockGather(weights, 20).evaluate([np.arange(45)], (45, 100))
    assert np.abs(gathered - matrix * weights.scales[:, None] / 2**20).max() <= 0.5


@pytest.mark.parametrize("is_centred", [False, True])
def test_a_norm_is_exact_to_20_bits_at_any_size(is_centred):
    x = rows(np.random.default_rng(0), 200, [64], LIMIT)
    x = x - x.sum(1, keepdims=True) // 64 * is_centred
    x[:, -1] -= x.sum(1) * is_centred  # a whole mean, since that is rounded
    x = x[np.abs(x).max(1) < LIMIT - 9]
    y = ops.Normalize(np.full(64, LIMIT), 100, is_centred).evaluate([x + 9 * is_centred], x.shape)
    assert (
        np.abs(y / LIMIT - x / np.sqrt(np.square(x, dtype=float).sum(1, keepdims=True) + 100)).max() < 2**-20
    )


def test_exp2_is_close_and_within_its_range():
    x = np.arange(26 << 16)
    assert exp2(x).max() == exp2(x)[0] == 2**23 and exp2(x).min() == exp2(x)[-1] == 0
    np.testing.assert_allclose(exp2(x), 2 ** (23 - x / 2**16), rtol=1.2e-4, atol=1)


@pytest.mark.parametrize("window", [7, 300])
def test_attention_is_the_mean_by_softmax(window):
    rng, at = np.random.default_rng(0), np.arange(300)
    q = rng.integers(-(2**13), 2**13, (300, 4, 16))
    k, v = rng.integers(-(2**15), 2**15, (2, 300, 2, 16))
    ago = at[:, None] - at
    scores = np.einsum("thd,phd->htp", q, k.repeat(2, 1)) / 2**SCORE_BITS
    weights = 2**scores * ((ago >= 0) & (ago < window))
    expected = np.einsum("htp,phd->thd", weights / weights.sum(-1, keepdims=True), v.repeat(2, 1))
    assert (
        np.abs(ops.Attention(window).evaluate([q, k, v, at], q.shape) / 2**VALUE_BITS - expected).max() < 40
    )


def test_the_proof_refuses_what_could_overflow_or_escape():
    weights, _ = block_weights(np.random.default_rng(0), 8, 64)
    op, at = block_matmul(weights, 0), Value(ops.Input("at", (2,), 0, 9))
    cache = Value(ops.Cache(10, "keys"), wide(2, 1, 4, limit=99), at)
    for make, message in [
        (lambda: Value(ops.BlockMatMul(weights, 0, op.budget + 1), wide(1, 64)), "can overflow"),
        (lambda: Value(op, wide(1, 64, limit=LIMIT + 1)), "not within"),
        (lambda: Value(op, wide(1, 63)), "wrong length"),
        (lambda: Value(ops.BlockGather(weights, 0), at), "out of bounds"),
        (lambda: Value(ops.Normalize(np.full(4, 2**30), 0), wide(1, 4)), "out of range"),
        (lambda: Value(ops.Cache(9, "keys"), wide(2, 1, 4, limit=99), at), "out of bounds"),
        (lambda: Value(ops.Cache(10, "keys"), wide(2, 1, 4, limit=2**15), at), "too wide"),
        (lambda: Value(ops.Attention(4), wide(2, 1, 4), cache, cache, at), "two caches"),
        (lambda: Program.computing({"y": cache}, []), "only attention"),
        (lambda: Program.computing({"y": Value(ops.Add(), cache, cache)}, []), "only attention"),
        (lambda: as_model(wide_model("attention", 0).program), "no tokenizer"),
    ]:
        with pytest.raises(IntoneError, match=message):
            make()
