"""Open dimensions, and the ranges of integer inputs."""

import warnings

import numpy as np
import pytest

import intone
from intone import IntoneError

from support.transformers import POSITIONS, WORDS, dense, encoder, padded, sentences, size


def rows(net, lengths, width=4):
    return [{"x": net.normal(1, n, width).astype(np.float32)} for n in lengths]


def input_range(model, name):
    own = model.program.inputs[name].range
    return own.least, own.most


@pytest.mark.parametrize(
    ("lengths", "shape", "symbols"),
    [
        ([3, 9], None, {"n": 16}),
        ([3, 8], None, {"n": 8}),
        ([5, 5], None, {}),
        ([5, 5], ("batch", "steps<=11", 4), {"steps": 11}),
        ([1, 1], ("batch", "steps<=2", 4), {"steps": 2}),
    ],
)
def test_the_bound_is_given_or_follows_from_the_samples(net, lengths, shape, symbols):
    y = dense(net, net.input(["batch", "n", 4]), 4, 4)
    model = net.quantize(y, samples=rows(net, lengths * 16), shapes={"x": shape} if shape else None)
    assert model.program.symbols == symbols
    assert net.sqnr(model) > 35


def test_a_derived_bound_stops_at_the_last_position(net):
    model = net.quantize(encoder(net), samples=sentences([3, 17] * 4))
    assert model.program.symbols == {"tokens": POSITIONS}


def test_a_bound_beyond_the_last_position_is_refused(net):
    with pytest.raises(IntoneError, match=f'takes "tokens" up to {POSITIONS}, not 32'):
        net.quantize(encoder(net), samples=sentences([3, 17]), shapes={"ids": ("batch", "tokens<=32")})


def last_row(net, x):
    return net.Gather(x, -1, axis=1)


def last_rows(net, x):
    return net.Slice(x, [-1], [2**62], [1])


def mean_row(net, x):
    return net.ReduceMean(x, axes=[1])


def with_a_class_token(net, x):
    token = net.Expand(net.normal(1, 1, 4), net.Concat(size(net, x, 0), [1, 4], axis=0))
    return net.Concat(token, x, axis=1)


def flattened(net, x):
    return net.Reshape(dense(net, net.Reshape(x, [-1, 4]), 4, 4), net.Shape(x))


def divided_by_the_length(net, x):
    return net.Div(x, net.Cast(size(net, x, 1), to=1))


def causal(net, x):
    n = size(net, x, 1)
    mask = net.Trilu(net.Expand(-np.inf, net.Concat(n, n, axis=0)), 1)
    return net.MatMul(net.Softmax(net.Add(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), mask)), x)


@pytest.mark.parametrize(
    "layer", [last_row, last_rows, mean_row, with_a_class_token, flattened, divided_by_the_length, causal]
)
def test_every_length_up_to_the_bound(net, layer):
    y = layer(net, net.input(["batch", "n", 4]))
    samples = rows(net, [*range(1, 10)] * 3)
    model = net.quantize(y, samples=samples, shapes={"x": ("batch", "n<=9", 4)})
    for n in range(9):
        assert net.sqnr(model, samples[n::9]) > 30


def test_two_open_dimensions(net):
    q, k = net.input(["batch", "m", 4], "q"), net.input(["batch", "n", 4], "k")
    y = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), k)
    pairs = zip(rows(net, [1, 2, 3, 4] * 3), rows(net, [7, 1, 4] * 4), strict=True)
    model = net.quantize(y, samples=[{"q": a["x"], "k": b["x"]} for a, b in pairs])
    assert model.program.symbols == {"m": 4, "n": 8}
    assert net.sqnr(model) > 30


def test_an_index_sets_the_least_length(net):
    model = net.quantize(net.Gather(net.input(["batch", "n", 4]), 2, axis=1), samples=rows(net, [4, 6] * 8))
    assert net.sqnr(model, rows(net, [3, 8])) > 30
    with pytest.raises(IntoneError, match="3 to 8"):
        model.encode(rows(net, [2])[0])


def test_a_length_that_cannot_stay_open_is_refused(net):
    y = net.ReduceProd(net.input(["batch", "n", 4]), axes=[1], name="culprit")
    with pytest.raises(
        IntoneError, match=r'(?s)axis 1 of input "x" cannot stay open.*culprit.*option shapes'
    ):
        net.quantize(y, samples=rows(net, [4, 6]))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": ("batch", "n<=5", 4)}, 'sample 1: input "x" has the length 6'),
        ({"x": ("batch", 4, 4)}, 'sample 1: input "x" has the shape'),
        ({"x": ("batch", "n<=8", "width<=8")}, "the model fixes the input"),
        ({"x": ("batch", "n<=0", 4)}, "tokens<=512"),
    ],
)
def test_shapes_that_do_not_fit(net, shapes, message):
    with pytest.raises(IntoneError, match=message):
        net.quantize(net.Relu(net.input(["batch", "n", 4])), samples=rows(net, [4, 6]), shapes=shapes)


def test_folding_a_discarded_branch_warns_of_nothing(net):
    x = net.input([1, 4])
    steps = net.Cast(net.Range(0, net.Squeeze(size(net, x, 1)), 1), to=1)
    y = net.Add(x, net.Where(net.Less(steps, 2.0), steps, net.Log(steps)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        assert net.sqnr(net.quantize(y)) > 35
    assert not [own for own in caught if own.category is RuntimeWarning]


@pytest.mark.parametrize(
    ("dtype", "values", "given", "expected"),
    [
        (np.int64, [5, 900], None, (0, 900)),
        (np.int64, [0, 0], None, (0, 1)),
        (np.int32, [-7, -3], None, (-7, 1)),
        (np.int64, [5, 9], (-2, 20), (-2, 20)),
        (np.uint8, [5, 9], None, (0, 255)),
        (bool, [1, 1], None, (0, 1)),
    ],
)
def test_the_range_of_an_integer_input(net, dtype, values, given, expected):
    y = net.Mul(net.Cast(net.input([1, 2], dtype=dtype), to=1), 0.5)
    model = net.quantize(y, samples=[{"x": np.array([values], dtype)}], inputs={"x": {"range": given}})
    assert input_range(model, "x") == expected
    assert net.sqnr(model, [{"x": np.array([expected], dtype)}]) > 40


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ids", WORDS, "holds 50, but it is an index into a table"),
        ("ids", -1, "holds -1"),
        ("mask", 2, "a mask"),
    ],
)
def test_a_sample_out_of_range_is_named(net, name, value, message):
    samples = [padded(own, 5) for own in sentences([4, 4])]
    samples[1][name][0, 2] = value
    with pytest.raises(IntoneError, match=f'sample 1: input "{name}" .*{message}'):
        net.quantize(encoder(net), samples=samples)


def test_a_range_beyond_the_table_is_refused(net):
    y = net.Gather(net.normal(10, 4), net.input([1, 3], "ids", np.int64))
    with pytest.raises(IntoneError, match="within 0 to 9"):
        intone.quantize(net.save(y), [np.array([[1, 2, 3]])], inputs={"ids": {"range": (0, 10)}})


def test_a_reshape_can_ask_for_a_multiple(net, tmp_path):
    x = net.input(["batch", "n", 4])
    y = net.Reshape(dense(net, x, 4, 4), net.Concat(size(net, x, 0), [-1, 4, 4], axis=0))
    net.quantize(y, samples=rows(net, [4, 12] * 8)).save(tmp_path / "m.intone")
    model = intone.load(tmp_path / "m.intone")
    assert net.sqnr(model, [{"x": net.normal(3, 8, 4).astype("f4")}]) > 30
    with pytest.raises(IntoneError, match="only where n is a multiple of 4, but n is 6"):
        model.encode(rows(net, [6])[0])


def test_a_result_that_depends_on_the_batch_fixes_it(net, caplog):
    x = net.input(["batch", 4])
    model = net.quantize(net.Div(x, net.Cast(size(net, x, 0), to=1)))
    assert "depends on the whole batch" in caplog.text
    assert net.sqnr(model) > 60
    with pytest.raises(IntoneError, match=r"takes \[1, 4\]"):
        model.encode({"x": np.zeros((2, 4))})
