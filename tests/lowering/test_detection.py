"""TopK, ArgMax and NonMaxSuppression."""

import numpy as np
import onnx
import pytest

import intone
from intone import IntoneError, Session

from support.networks import assert_same_bits


def quantized(net, reals, integers, samples, **options):
    model = onnx.load(net.save(*reals, *integers))
    for output in model.graph.output[len(reals) :]:
        output.type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(model, net.path)
    return intone.quantize(net.path, samples, **options)


def assert_follows(net, model, samples):
    for backend in ("reference", "native"):
        session = Session(model, backend=backend)
        for feed in samples:
            got, want = session.run(feed), net.run(feed)
            assert [(name, y.shape, y.dtype) for name, y in got.items()] == [
                (name, y.shape, y.dtype) for name, y in want.items()
            ]
            for name, y in want.items():
                np.testing.assert_allclose(got[name], y, atol=0.02)


def with_ties(net, *shape):
    return {"x": (net.rng.integers(-4, 5, shape) / 2).astype("f4")}


@pytest.mark.parametrize("axis", [1, -1])
def test_of_equal_values_the_first_wins(net, axis):
    x = net.input(["batch", 7, 9])
    values, places = zip(
        *(net.TopK(x, [3], axis=axis, largest=largest, outputs=2) for largest in (0, 1)), strict=True
    )
    args = (
        net.ArgMax(x, axis=axis),
        net.ArgMin(x, axis=axis, keepdims=0),
        net.ArgMax(x, axis=axis, select_last_index=1),
    )
    samples = [with_ties(net, 2, 7, 9) for _ in range(8)]
    assert_follows(net, quantized(net, values, places + args, samples), samples)


def test_the_greatest_along_an_open_axis(net):
    values, places = net.TopK(net.input(["batch", "tokens"]), [1], outputs=2)
    samples = [with_ties(net, 1, length) for length in range(1, 12)]
    assert_follows(net, quantized(net, [values], [places], samples), samples)


def scenes(net, images, is_centred):
    """On a grid, so that no overlap lies within rounding of the limit."""
    corners, sizes = (
        net.rng.integers(0, 12, (10, images, 40, 2)),
        net.rng.choice([-5, 4, 6], (10, images, 40, 2)),
    )
    boxes = np.concatenate([corners, np.abs(sizes) if is_centred else corners + sizes], -1).astype("f4")
    scores = net.rng.permuted(np.tile(np.arange(40) / 40, (10, images, 3, 1)), axis=-1).astype("f4")
    scores[0] = 0
    return [{"boxes": a, "scores": b} for a, b in zip(boxes, scores, strict=True)]


@pytest.mark.parametrize("is_centred", [0, 1])
@pytest.mark.parametrize(("images", "count"), [(1, 2**62), (2, 4)])
def test_suppression_gives_what_onnx_gives(net, is_centred, images, count, tmp_path):
    inputs = net.input([images, 40, 4], "boxes"), net.input([images, 3, 40], "scores")
    y, samples = (
        net.NonMaxSuppression(*inputs, [count], [0.3137], [0.41], center_point_box=is_centred),
        scenes(net, images, is_centred),
    )
    quantized(net, [], [y], samples).save(tmp_path / "model")
    model = intone.load(tmp_path / "model")
    assert_follows(net, model, samples)
    codes = Session(model).run_integer(model.encode(samples[1]))
    assert codes[y].shape == (images * 3 * min(count, 40), 3)
    assert codes[f"{y}.count"].item() == len(net.run(samples[1])[y]) > 10
    assert_same_bits(model, samples[2], ["portable"])


def test_what_is_picked_with_the_result_is_trimmed_too(net):
    boxes, scores = net.input([1, 40, 4], "boxes"), net.input([1, 3, 40], "scores")
    picks = net.Gather(net.NonMaxSuppression(boxes, scores, [9], [0.3137], [0.81]), 2, axis=1)
    picked, samples = net.Mul(net.Gather(boxes, picks, axis=1), 0.5), scenes(net, 1, False)
    assert_follows(net, quantized(net, [picked], [picks], samples), samples)
    with pytest.raises(IntoneError, match=r'"mean" \(ReduceMean\) mixes the rows'):
        quantized(net, [net.ReduceMean(picked, axes=[1], name="mean")], [], samples)
