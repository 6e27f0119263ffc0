"""An open dimension is calibrated at lengths that no sample has."""

import numpy as np

from intone.core.dims import symbol
from intone.graph import Graph, Tensor, Terminal
from intone.quantization.calibration.length_augmentation import splices


def test_splices_span_the_lengths_and_keep_the_ends():
    ids, texts = Tensor((1, symbol("tokens", 100))), [[1, 5, 6, 2], [1, 7, 2], [1, 8, 8, 9, 2]]
    graph = Graph((Terminal("ids", "int64", ids),), (), ())
    made = [
        (at["tokens"], x)
        for at, x in splices(graph, 48, np.arange(3), lambda at: {ids: np.array([texts[at]])})
    ]
    assert {length for length, _ in made} >= {1, 2, 3, 100}
    for length, pieces in made:
        (row,) = pieces[ids].tolist()
        assert (len(row), row[0], row[-1]) == (length, 1, 2 if length > 1 else 1)
        assert min(row[1:-1], default=5) >= 5


def test_late_positions_are_not_clipped(net):
    x = net.input(["batch", "tokens", 4])
    growing = np.arange(1.0, 65)[None, :, None] * net.normal(4)
    positions = net.Slice(growing, [0], net.Slice(net.Shape(x), [1], [2]), [1])
    y = net.MatMul(net.Add(x, positions), net.normal(4, 4))
    short = [{"x": net.normal(1, 2 + n % 3, 4).astype("f4")} for n in range(24)]
    model = net.quantize(y, samples=short, shapes={"x": ("batch", "tokens<=64", 4)})
    assert net.sqnr(model, [{"x": net.normal(1, 64, 4).astype("f4")}]) > 30


def test_sums_over_two_long_axes_are_not_clipped(net):
    x = net.input([1, "rows", "columns", 4])
    y = net.MatMul(net.ReduceSum(net.Abs(x), [1, 2], keepdims=0), net.normal(4, 4))
    short = [{"x": net.normal(1, 2 + n % 3, 2 + n % 2, 4).astype("f4")} for n in range(24)]
    model = net.quantize(y, samples=short, shapes={"x": (1, "rows<=2000", "columns<=8", 4)})
    assert net.sqnr(model, [{"x": net.normal(1, 2000, 8, 4).astype("f4")}]) > 20
