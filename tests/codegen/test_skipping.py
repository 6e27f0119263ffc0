"""Generated code leaves out padded tokens and rows that nothing reads, and keeps every bit."""

import numpy as np
import pytest

import intone
from intone.benchmark.timing import benchmark
from intone.codegen.skipping import TOKENS, without_dead_rows, without_padding
from intone.core import dims
from intone.core.dims import symbol
from intone.ir import Value, interpret, ops

from support.programs import model_of, requantize, samples, variable
from support.random_programs import RandomProgram
from support.targets import check, every_target
from support.transformers import STYLES, batched, encoder, padded, sentences


def dense(x, outputs=8):
    weights = np.random.default_rng(outputs).integers(-9, 9, (x.shape[-1], outputs))
    return Value(requantize(shift=5, y_min=-99, y_max=99), Value(ops.MatMul(), x, ops.constant(weights)))


def layer(tokens, hidden=0):
    """Attention and a dense layer; and the mask, along the tokens of their result."""
    ids, mask = variable("ids", [1, tokens], 0, 9), variable("mask", [1, tokens], 0, 1)
    x = dense(Value(ops.Gather(0), ops.constant(np.arange(80).reshape(10, 8) % 13), ids))
    scores = Value(ops.MatMul(), x, Value(ops.Transpose((0, 2, 1)), dense(x)))
    scores = Value(ops.Select(), Value(ops.Reshape((1, 1, tokens)), mask), scores, ops.constant(hidden, 3))
    return dense(Value(ops.MatMul(), scores, x), 5), Value(ops.Reshape((1, tokens, 1)), mask)


def kept(y, keep, fill=0):
    return Value(ops.Select(), keep, y, ops.constant(fill, 3))


def row(y, at=0):
    return Value(ops.Slice((0, at, 0), (1, 1, y.shape[2]), (1, 1, 1)), y)


def masks(program):
    """Padding at the end, also after a hole; at the start; everywhere; and nowhere."""
    for codes in samples(program, 1):
        places = np.arange(codes["mask"].size)
        for keep in (places < 1, places < 3, (places < 7) & (places != 2), places > 2, places < 0):
            yield codes | {"mask": keep.astype(np.uint8)[None]}


ENDINGS = {
    "zeroed": (True, kept),
    "filled": (True, lambda y, keep: kept(y, keep, -7)),
    "first token": (True, lambda y, keep: dense(row(y))),
    "sum": (True, lambda y, keep: Value(ops.Reduce("sum", (1,)), Value(ops.Mul(), y, keep))),
    "sum of a tail": (True, lambda y, keep: Value(ops.Reduce("sum", (1,)), kept(y, keep, 3))),
    "max": (True, lambda y, keep: Value(ops.Reduce("max", (1,)), kept(y, keep, -100))),
    "max of a tail": (True, lambda y, keep: Value(ops.Reduce("max", (1,)), kept(y, keep, 98))),
    "every token": (False, lambda y, keep: y),
    "sum of all": (False, lambda y, keep: Value(ops.Reduce("sum", (1,)), y)),
    "second token": (False, lambda y, keep: dense(row(y, 1))),
}


@pytest.mark.parametrize("tokens", [19, symbol("n", 19, 2)], ids=["fixed", "open"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_padding_is_skipped_where_nothing_depends_on_it(ending, tokens):
    is_skipped, end = ENDINGS[ending]
    model = model_of(end(*layer(tokens)))
    program, mask = without_padding(model.program)
    assert (mask is not None) == is_skipped
    assert all(
        (TOKENS in [s.name for s in x.symbols]) == is_skipped for x in program.values[:20] if x.op.is_product
    )
    check(model, None, threads=2, more=masks(model.program))


def test_padding_that_attention_still_weighs_is_computed():
    model = model_of(kept(*layer(19, hidden=1)))
    assert without_padding(model.program)[1] is None


@every_target
def test_every_target_skips_padding(target):
    model = model_of(kept(*layer(symbol("n", 40))))
    check(model, target, more=masks(model.program))


def test_the_last_layers_compute_only_the_row_that_is_read():
    model = model_of(dense(row(layer(19)[0], 4)))
    rows = [x.shape[1] for x in without_dead_rows(model.program).values if x.op.is_product]
    assert rows == [19, 19, 1, 1, 1, 1]  # the values and the keys need every token
    check(model, None)


@pytest.mark.parametrize("seed", range(150))
def test_a_row_of_a_random_program_keeps_its_bits(seed):
    maker = RandomProgram(seed, steps=5)
    y = maker.values[-1]
    if y.rank > 1 and isinstance(y.shape[-1], int):
        y = dense(maker.bounded(y, -99, 99))
    axis = seed % y.rank
    starts = tuple((dims.least(y.shape[axis]) - 1) * (i == axis) for i in range(y.rank))
    sizes = tuple(1 if i == axis else dim for i, dim in enumerate(y.shape))
    program = model_of(Value(ops.Slice(starts, sizes, (1,) * y.rank), y)).program
    for codes in samples(program, seed):
        np.testing.assert_equal(interpret(without_dead_rows(program), codes), interpret(program, codes))


@pytest.mark.parametrize("style", STYLES)
def test_an_exported_encoder_skips_its_padding_unless_told(style, net):
    path, feeds = net.save(encoder(net, style)), [padded(x, 12) for x in sentences([3, 12, 7, 5] * 4)]
    usual, whole = (intone.quantize(path, feeds, compute_padding=flag) for flag in (False, True))
    assert [without_padding(model.program)[1] is not None for model in (usual, whole)] == [True, False]
    (got,), (expected,) = (intone.Session(model).run(batched(feeds)).values() for model in (usual, whole))
    keep = batched(feeds)["mask"] == 1
    np.testing.assert_array_equal(got[keep], expected[keep])
    assert not got[~keep].any()
    assert expected[~keep].any(1).all()


def test_tokens_that_are_hidden_amid_others_keep_their_outputs(net):
    feeds = [padded(x, 12) for x in sentences([12] * 16)]
    for feed in feeds:
        feed["mask"][0, 3] = 0
    (y,) = intone.Session(intone.quantize(net.save(encoder(net)), feeds)).run(feeds[0]).values()
    assert y[0, 3].any()


def test_the_profile_counts_the_tokens_that_are_computed(net):
    feeds = [padded(x, 12) for x in sentences([5] * 8)]
    model = intone.quantize(net.save(encoder(net)), feeds)
    assert "[1,5,16]" in {kernel.shape for kernel in benchmark(model, None, feeds, 1, kernels=True).kernels}
