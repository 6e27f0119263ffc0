"""Every target that this machine runs, and the emulated ones, against the reference."""

import numpy as np
import pytest

from intone import Session
from intone.codegen import TARGETS, emit
from intone.core.dims import symbol
from intone.ir import Origin, Value, ops
from intone.runtime import runnable_targets
from intone.runtime.cache import build_library

from support.programs import as_model, model_of, requantize, variable, window
from support.random_programs import random_program
from support.targets import check, every_target, transposes


def weights(*shape, limit=127):
    return ops.constant(np.random.default_rng(len(shape)).integers(-limit, limit + 1, shape))


def kinds(model, target):
    return [call.kind.split()[1] for call in emit(model.program, TARGETS[target]).calls]


@every_target
@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed, target):
    check(as_model(random_program(seed)), target, seed=seed)


@every_target
def test_every_remainder_of_rows_depths_and_columns(target):
    sizes = [(rows, 1 + rows * 3 % 9, 1 + rows * 7 % 37) for rows in range(1, 18)]
    inputs = [variable(f"x{rows}", [rows, length]) for rows, length, _ in sizes]
    check(
        model_of(
            *(
                Value(ops.MatMul(), x, weights(k, n, limit=64))
                for x, (_, k, n) in zip(inputs, sizes, strict=True)
            )
        ),
        target,
    )


@every_target
@pytest.mark.parametrize("threads", [2, 5])
def test_kernels_that_are_large_enough_to_share_and_to_block(target, threads):
    x = variable("x", [1, 45, 41, 24])
    narrow = requantize(shift=11, zero_point=100, y_min=0, y_max=255)
    rows = Value(narrow, Value(ops.Conv(window([3, 3], pad=1), np.array([9])), x, weights(40, 3, 3, 24)))
    depthwise = Value(
        narrow, Value(ops.Conv(window([3, 3], pad=1), np.array([3]), 40), rows, weights(40, 3, 3, 1))
    )
    columns = Value(ops.MatMul(), variable("long", [symbol("n", 70), 4100]), weights(4100, 150))
    model = model_of(
        Value(ops.Pool("max", window([5, 5]), np.array([0])), depthwise),
        columns,
        Value(ops.Reduce("sum", (3,)), rows),
    )
    assert sum(call.shares != 1 for call in emit(model.program, TARGETS[target]).calls) >= 3
    check(model, target, threads)


@every_target
def test_threads_share_large_moves(target):
    x = variable("x", [1, 37, 50, 41])
    picks = ops.constant(np.arange(74) // 2)
    model = model_of(
        Value(ops.Transpose((0, 3, 1, 2)), x), Value(ops.Concat(3), x, x), Value(ops.Gather(1), x, picks)
    )
    assert all(call.shares > 1 for call in emit(model.program, TARGETS[target]).calls)
    check(model, target, threads=3)


@every_target
def test_transposes_go_in_blocks_where_they_can(target):
    model = transposes()
    source = emit(model.program, TARGETS[target]).source
    assert source.count("turned[128]") == (0 if target == "portable" else 5)
    check(model, target, threads=3)


@every_target
def test_every_lane_looks_its_own_entry_up(target):
    table = np.random.default_rng(0).integers(-(2**20), 2**20, 70_001)
    whole, between = variable("whole", [3, 83], 0, 70_000), variable("between", [3, 83], 0, 70_000 * 32 - 1)
    check(model_of(Value(ops.Lookup(table), whole), Value(ops.Lookup(table, 5), between)), target)


@every_target
def test_threads_share_the_channels_of_one_row(target):
    x = variable("x", [1, 60, 50, 203], -999, 999)
    model = model_of(*(Value(ops.Reduce(kind, (1, 2)), x) for kind in ("sum", "min")))
    assert all(call.shares > 1 for call in emit(model.program, TARGETS[target]).calls) == (
        target != "portable"
    )
    check(model, target, threads=3)


@every_target
@pytest.mark.parametrize("pair", [(127, 127), (-128, -128), (64, 65), (64, 64), (-64, -64), (127, -128)])
def test_pairs_never_saturate(target, pair):
    model = model_of(Value(ops.MatMul(), variable("x", [1, 2]), ops.constant(np.reshape(pair, (2, 1)))))
    assert Session(model, target=target).run_integer({"x": np.full((1, 2), 255)})["y0"] == 255 * sum(pair)
    is_safe = abs(sum(pair)) <= 128 or not target.startswith("avx2")
    assert [kind.removesuffix("_sum16") for kind in kinds(model, target)] == ["int8" if is_safe else "int16"]


@every_target
@pytest.mark.parametrize(("length", "are_short"), [(624, True), (625, False)])
def test_short_sums_never_wrap(target, length, are_short):
    columns = ops.constant(np.tile([7, -7], (length, 1)))
    model = model_of(Value(ops.MatMul(), variable("x", [1, length], 0, 15), columns))
    assert (kinds(model, target) == ["int8_sum16"]) == (are_short and target.startswith("avx2"))
    check(model, target)


@every_target
@pytest.mark.parametrize(
    ("codes", "weight", "length", "dot"),
    [
        ((0, 255), 127, 66_400, "int16_sum64"),
        ((-32768, 32767), -127, 600, "int16_sum64"),
        ((0, 65535), -32767, 131_072, "int16_sum64"),
        ((-32768, 32767), 32767, 131_074, "int64"),
        ((-32768, 32767), -32768, 2, "int64"),
    ],
)
def test_long_sums_never_wrap(target, codes, weight, length, dot):
    model = model_of(
        Value(ops.MatMul(), variable("x", [1, length], *codes), ops.constant(np.full((length, 1), weight)))
    )
    assert kinds(model, target) == [dot]
    for code in codes:
        assert (
            Session(model, target=target).run_integer({"x": np.full((1, length), code)})["y0"]
            == code * weight * length
        )


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_compiles_even_where_it_cannot_run(target):
    if target.features and not any(target.features & other.features for other in runnable_targets()):
        pytest.skip("the bundled compiler builds for this machine's architecture")
    for seed in range(3):
        assert (
            build_library({"network.c": emit(random_program(seed), target).source}, target.cpu).stat().st_size
        )


def test_a_name_cannot_reach_the_code():
    x = variable("x */ #error", [4])
    model = model_of(Value(ops.Add(), x, x, origin=Origin('*/\n#error "\\ ??/ é')))
    assert "#error" not in emit(model.program, TARGETS["portable"]).source
    check(model, "portable")


def attention(tokens, heads=3, depth=10, limit=4095):
    q, k, v = (variable(name, [heads, tokens, depth], -limit, limit) for name in "qkv")
    logits = Value(ops.MatMul(), q, Value(ops.Transpose((0, 2, 1)), k))
    distance = Value(ops.Sub(), Value(ops.Reduce("max", (2,)), logits), logits)
    index = Value(requantize(shift=2 * limit.bit_length() - 8, y_min=0, y_max=1023), distance)
    powers = Value(ops.Lookup(np.linspace(32767, 0, 66).astype(int), 4), index)
    powers = Value(ops.Select(), variable("keep", [1, 1, tokens], 0, 1), powers, ops.constant(0, 3))
    total = Value(ops.Max(), Value(ops.Reduce("sum", (2,)), powers), ops.constant(1, 3))
    return Value(ops.Div(), Value(ops.MatMul(), powers, v), total), powers


@every_target
@pytest.mark.parametrize(
    ("tokens", "depth", "limit"),
    [(1, 1, 127), (37, 64, 4095), (symbol("n", 83), 33, 32767), (symbol("n", 21), 5, 2**20)],
    ids=str,
)
def test_attention_is_one_kernel(target, tokens, depth, limit):
    model = model_of(attention(tokens, depth=depth, limit=limit)[0])
    emitted = emit(model.program, TARGETS[target])
    assert [call.kind for call in emitted.calls if call.kind != "transpose"] == ["matmul reduce"]
    assert ("panels" in emitted.source) == (limit < 2**15)
    for threads in (1, 4):
        check(model, target, threads)


@every_target
def test_a_chain_stores_what_others_need_and_ends_where_rows_mix(target):
    mean, powers = attention(symbol("n", 50))
    across = Value(ops.Sub(), mean, Value(ops.Reduce("min", (1,)), mean))
    again = Value(ops.MatMul(), powers, Value(ops.Min(), across, ops.constant(9, 3)))
    check(model_of(again, powers, Value(ops.Reduce("sum", (2,)), mean)), target, threads=3)


@every_target
@pytest.mark.parametrize("ends", [(-32768, 32767), (32767, 32767), (-32768, -32767), (32767, -4095)])
def test_long_sums_of_two_variables_never_wrap(target, ends):
    a, b = (
        variable(name, shape, min(end, 0), max(end, 0))
        for name, shape, end in zip("ab", ([2, 999], [999, 3]), ends, strict=True)
    )
    codes = {"a": np.full((2, 999), ends[0]), "b": np.full((999, 3), ends[1])}
    got = Session(model_of(Value(ops.MatMul(), a, b)), target=target).run_integer(codes)["y0"]
    assert (got == 999 * ends[0] * ends[1]).all()


@every_target
@pytest.mark.parametrize("left", [(-127, 127), (0, 255), (-128, 127), (0, 15), (-3, 300)])
def test_two_variables_multiply_as_bytes_where_that_is_exact(target, left):
    n = symbol("n", 70)
    sizes = [(7, 9, 33), (n, 16, n), (5, n, 6), (1, 1, 1)]
    model = model_of(
        *(
            Value(
                ops.MatMul(),
                variable(f"a{i}", [2, rows, depth], *left),
                variable(f"b{i}", [2, depth, columns], -128, 127),
            )
            for i, (rows, depth, columns) in enumerate(sizes)
        )
    )
    check(model, target, threads=2)
    if target != "portable":
        saturates = target.startswith("avx2") and left[1] > 15
        assert (
            "int8_t *restrict panels" in emit(model.program, TARGETS[target]).source.split("_share(", 2)[1]
        ) == (left[1] < 256 and not saturates)
