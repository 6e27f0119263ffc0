"""Softmax, masks and Attention, against the float model."""

import numpy as np
import pytest

import intone

from support.transformers import LOWEST

KEYS = 8


def run(model, feed):
    (y,) = intone.Session(model, backend="reference").run(feed).values()
    return y


def by_product(net, logits, mask, big):
    return net.Add(logits, net.Mul(net.Sub(1.0, net.Cast(mask, to=1)), big))


def by_negated_product(net, logits, mask, big):
    return net.Add(net.Mul(net.Sub(net.Cast(mask, to=1), 1.0), -big), logits)


def by_adding_a_choice(net, logits, mask, big):
    return net.Add(logits, net.Where(net.Cast(mask, to=9), 0.0, big))


def by_choice(net, logits, mask, big):
    return net.Where(net.Equal(mask, 0), big, logits)


def by_filling_the_inverse(net, logits, mask, big):
    inverse = net.Sub(1.0, net.Cast(mask, to=1))
    return net.Add(logits, net.Where(net.Cast(inverse, to=9), big, inverse))


def flags(net):
    keep = net.rng.random((1, 1, KEYS)) < 0.6
    keep[..., net.rng.integers(KEYS)] = True
    return keep


def check_masked(net, y, form):
    """`form` turns truth values into the model's mask."""
    keeps = [flags(net) for _ in range(12)]
    samples = [{"x": net.normal(1, 4, KEYS).astype(np.float32), "mask": form(keep)} for keep in keeps]
    model = net.quantize(y, samples=samples)
    assert net.sqnr(model) > 35  # a range that held the constant would leave the logits no codes
    for keep, sample in zip(keeps, samples, strict=True):
        loud = sample | {"x": np.where(keep, -2, 2) + 0 * sample["x"]}
        assert not (run(model, sample) * ~keep).any()
        assert not (run(model, loud) * ~keep).any()
    assert not run(model, samples[0] | {"mask": form(np.zeros_like(keeps[0]))}).any()


@pytest.mark.parametrize(
    ("masking", "big"),
    [
        *((own, big) for own in (by_product, by_negated_product) for big in (-1e4, LOWEST)),
        *((own, big) for own in (by_adding_a_choice, by_choice) for big in (-1e4, LOWEST, -np.inf)),
        (by_filling_the_inverse, LOWEST),
    ],
)
def test_masked_positions_get_no_weight(net, masking, big):
    logits, mask = net.input(["batch", 4, KEYS]), net.input(["batch", 1, KEYS], "mask", np.int64)
    check_masked(net, net.Softmax(masking(net, logits, mask, big)), lambda keep: keep.astype(np.int64))


@pytest.mark.parametrize("big", [-1e4, LOWEST, -np.inf])
def test_a_mask_that_the_caller_makes(net, big):
    y = net.Softmax(net.Add(net.input(["batch", 4, KEYS]), net.input(["batch", 1, KEYS], "mask")))
    check_masked(net, y, lambda keep: np.where(keep, 0, big).astype(np.float32))


def test_a_mask_of_truth_values(net):
    logits, mask = net.input(["batch", 4, KEYS]), net.input(["batch", 1, KEYS], "mask", bool)
    check_masked(net, net.Softmax(net.Where(mask, logits, -np.inf)), lambda keep: keep)


@pytest.mark.parametrize("big", [-1e4, LOWEST, -np.inf])
def test_a_constant_mask_with_a_bias_in_it(net, big):
    keep = np.tri(KEYS, dtype=bool)
    model = net.quantize(
        net.Softmax(net.Add(net.input(["batch", KEYS, KEYS]), np.where(keep, net.normal(KEYS), big)))
    )
    assert net.sqnr(model) > 35
    assert not (run(model, net.calibration[0]) * ~keep).any()


def test_logits_at_a_low_temperature_are_no_mask(net):
    y = net.Softmax(
        net.Add(net.Mul(net.MatMul(net.input([1, 8]), net.weights(8, 8) / 2000), 2000.0), net.normal(8))
    )
    assert net.sqnr(net.quantize(y)) > 30


def test_one_high_logit_does_not_drown_a_long_flat_row(net):
    peaks = [{"x": 7 * np.eye(512, dtype=np.float32)[[i]]} for i in range(8)]
    model = net.quantize(net.Softmax(net.input([1, 512])), samples=peaks)
    assert run(model, peaks[3])[0, 3] == pytest.approx(0.682, abs=0.005)


def test_nor_does_it_in_attention(net):
    net.opset = 23
    q, k, v = net.input([1, 1, 2, 1], "q"), net.input([1, 1, 512, 1], "k"), net.input([1, 1, 512, 1], "v")
    ones = np.eye(512, dtype=np.float32).reshape(512, 1, 1, 512, 1)
    peaks = [{"q": np.ones((1, 1, 2, 1), np.float32), "k": 7 * one, "v": one} for one in ones[:8]]
    model = net.quantize(net.Attention(q, k, v), samples=peaks)
    assert run(model, peaks[3]) == pytest.approx(0.682, abs=0.01)


@pytest.mark.parametrize(
    ("queries", "keys", "attributes"),
    [
        ([2, 5, 8], [2, 7, 8], {}),
        ([2, 6, 8], [2, 6, 8], {"is_causal": 1, "scale": 0.5}),
        ([4, 5, 8], [2, 7, 8], {}),
        ([4, 5, 8], [1, 7, 8], {"softcap": 1.5}),
        ([5, 32], [7, 16], {"q_num_heads": 4, "kv_num_heads": 2}),
    ],
    ids=["plain", "causal", "grouped", "capped", "three axes"],
)
def test_attention(net, queries, keys, attributes):
    net.opset = 23
    inputs = [
        net.input(["batch", *shape], name) for name, shape in zip("qkv", (queries, keys, keys), strict=True)
    ]
    assert net.sqnr(net.quantize(net.Attention(*inputs, **attributes), samples=net.samples(8))) > 32


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_attention_ignores_masked_keys_and_gives_zeros_without_any(net, dtype):
    def mask(keep):
        keep = np.broadcast_to(keep, (1, 1, 3, KEYS))
        return keep.copy() if dtype is bool else np.where(keep, 0, -np.inf).astype(dtype)

    net.opset = 23
    inputs = [net.input(["batch", 2, n, 8], name) for name, n in zip("qkv", (3, KEYS, KEYS), strict=True)]
    y = net.Attention(*inputs, net.input(["batch", 1, 3, KEYS], "mask", dtype))
    model = net.quantize(y, samples=[own | {"mask": mask(flags(net))} for own in net.samples(8)])
    assert net.sqnr(model) > 32
    keep = np.arange(KEYS) < 5
    feed = net.calibration[0] | {"mask": mask(keep)}
    other = feed | {name: np.where(keep[:, None], feed[name], 3) for name in "kv"}
    np.testing.assert_array_equal(run(model, other), run(model, feed))
    assert not run(model, feed | {"mask": mask(False)}).any()


def test_a_cache_of_any_length_is_attended_to_and_grows(net):
    net.opset = 23
    new = [net.input(["batch", 2, 2, 8], name) for name in "qkv"]
    past = [net.input(["batch", 2, "past", 8], name) for name in ("keys", "values")]
    results = net.Attention(*new, "", *past, is_causal=1, outputs=3)
    samples = [
        sample | {name: net.normal(1, 2, length, 8).astype("f4") for name in past}
        for length, sample in enumerate(net.samples(12), 1)
    ]
    assert net.sqnr(net.quantize(*results, samples=samples)) > 32


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_at_positions_that_come_with_the_sample(net, interleaved):
    net.opset, angles = 23, net.normal(20, 3) * 3
    x, positions = net.input(["batch", "tokens", 16]), net.input(["batch", "tokens"], "positions", np.int64)
    attributes = {"num_heads": 2, "rotary_embedding_dim": 6, "interleaved": interleaved}
    y = net.RotaryEmbedding(x, np.cos(angles), np.sin(angles), positions, **attributes)
    samples = [
        {"x": net.normal(1, n, 16).astype("f4"), "positions": net.rng.integers(20, size=(1, n))}
        for n in range(1, 13)
    ]
    model = net.quantize(y, samples=samples)
    assert net.sqnr(model) > 38
    assert model.inputs[0].batch_axis == 0
