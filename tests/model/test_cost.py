import numpy as np
import pytest

import intone
from intone import IntoneError
from intone.core.dims import symbol
from intone.ir import Value, ops

from support.networks import Net
from support.programs import model_of, variable
from support.transformers import WIDTH, encoder, sentences


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    net = Net(tmp_path_factory.mktemp("cost") / "m.onnx")
    return net.quantize(encoder(net), samples=sentences([3, 9] * 4), shapes={"ids": ("batch", "tokens<=20")})


def test_the_formula_on_a_program_that_sums_along_an_open_axis():
    x = variable("x", [symbol("n", 10), 4], 0, 9)
    gram = Value(ops.MatMul(), Value(ops.Transpose((1, 0)), x), x)
    total = Value(ops.Reduce("sum", (0,)), x)
    flat = Value(ops.Reshape((4,)), total)
    model = model_of(gram, Value(ops.Add(), flat, ops.constant(np.arange(4))))
    for n, shapes in ((10, None), (1, {"x": (1, 4)}), (7, {"x": [np.int64(7), 4]})):
        cost = model.cost(shapes)
        assert cost.multiply_accumulates == 16 * n
        assert cost.operations == 4 * n + 16 * n + 4 * n + 4
        assert (cost.bytes, cost.constant_bytes) == (4 * n + 16 * 2 + 4 + 4, 4)


@pytest.mark.parametrize("n", [1, 7, 20])
def test_a_transformer_has_the_products_of_its_layers(model, n):
    cost = model.cost({"ids": (1, n), "mask": (1, n)})
    assert cost.multiply_accumulates == 8 * WIDTH**2 * n + 2 * WIDTH * n**2 < cost.operations
    assert (cost == model.cost()) == (n == 20)


def test_a_batch_multiplies_the_work_and_not_the_weights(model):
    one, five = (model.cost({"ids": (count, 7)}) for count in (1, 5))
    assert (five.operations, five.bytes) == (5 * one.operations, 5 * one.bytes)
    assert five.constant_bytes == one.constant_bytes


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ((1, 7), "must map the names of inputs"),
        ({"id": (1, 7)}, 'Did you mean "ids"'),
        ({"ids": 7}, "a list of sizes"),
        ({"ids": (-1, 7)}, "a list of sizes"),
        ({"ids": ("batch", 7)}, "a list of sizes"),
        ({"ids": (7,)}, r"has the shape \[7\]"),
        ({"ids": (1, 21)}, "takes 1 to 20"),
        ({"ids": (1, 7), "mask": (1, 8)}, "the same sizes as the other inputs"),
    ],
)
def test_bad_shapes(model, shapes, message):
    with pytest.raises(IntoneError, match=message):
        model.cost(shapes)


def test_load_refuses_a_dearer_model(model, tmp_path):
    path, worst = tmp_path / "m.intone", model.cost().operations
    model.save(path)
    for enough in (worst, np.int64(worst), 1e9, float("inf")):
        assert intone.load(path, max_cost=enough).cost() == model.cost()
    for too_little in (worst - 1, 0):
        with pytest.raises(IntoneError, match=f"m.intone can take {worst:,} operations"):
            intone.load(path, max_cost=too_little)
    for wrong in ("1e9", -1, float("nan"), True):
        with pytest.raises(IntoneError, match="max_cost cannot be"):
            intone.load(path, max_cost=wrong)
