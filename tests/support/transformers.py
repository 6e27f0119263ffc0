"""A small text encoder in a `Net`, spelled as the exporters spell one."""

import numpy as np

LOWEST = float(np.finfo(np.float32).min)
WORDS, POSITIONS, WIDTH, HEADS = 50, 24, 16, 2
STYLES = ("optimum", "script", "dynamo", "attention")
OPSETS = {"optimum": 14, "script": 14, "dynamo": 20, "attention": 23}


def dense(net, x, inputs, outputs, gain=1.0):
    return net.Add(net.normal(outputs) / 8, net.MatMul(x, gain * net.weights(outputs, inputs).T))


def mean(net, x, op="ReduceMean"):
    as_input = net.opset >= (13 if op == "ReduceSum" else 18)
    return getattr(net, op)(x, [-1]) if as_input else getattr(net, op)(x, axes=[-1])


def layer_norm(net, x, width=WIDTH):
    gain, bias = 1 + net.normal(width) / 8, net.normal(width) / 8
    if net.opset >= 17:
        return net.LayerNormalization(x, gain, bias, epsilon=1e-12)
    centred = net.Sub(x, mean(net, x))
    deviation = net.Sqrt(net.Add(mean(net, net.Pow(centred, 2.0)), 1e-12))
    return net.Add(net.Mul(net.Div(centred, deviation), gain), bias)


def gelu(net, x):
    if net.opset >= 20:
        return net.Gelu(x)
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)


def size(net, x, axis):
    return net.Unsqueeze(net.Gather(net.Shape(x), axis), [0])


def _mask(net, mask, style):
    """What `_attention` takes."""
    if style == "optimum":
        return net.Mul(net.Sub(1.0, net.Cast(net.Unsqueeze(mask, [1, 2]), to=1)), LOWEST)
    flags, batch, tokens = net.Cast(mask, to=9), size(net, mask, 0), size(net, mask, 1)
    rows, keys = (
        net.Unsqueeze(net.Range(0, net.Squeeze(count), 1), axes)
        for count, axes in ((batch, [1, 2, 3]), (tokens, [0, 1, 2]))
    )
    if style == "script":
        places = net.Add(keys, net.Mul(rows, tokens))
        picked = net.Reshape(net.Gather(net.Flatten(flags, axis=2), places), net.Shape(places))
    else:
        both = net.Shape(net.Max(rows, keys))
        places = (net.Unsqueeze(net.Expand(own, both), [-1]) for own in (rows, keys))
        picked = net.GatherND(flags, net.Concat(*places, axis=-1))
    keep = net.And(net.GreaterOrEqual(net.Transpose(keys, perm=[0, 1, 3, 2]), 0), picked)
    return keep if style == "attention" else net.Where(keep, 0.0, -np.inf if style == "script" else LOWEST)


def _attention(net, x, mask, style):
    q, k, v = (dense(net, x, WIDTH, WIDTH) for _ in range(3))
    if style == "attention":
        return net.Attention(q, k, v, mask, q_num_heads=HEADS, kv_num_heads=HEADS)
    depth, lead = WIDTH // HEADS, (size(net, x, 0), size(net, x, 1))
    q, k, v = (
        net.Transpose(net.Reshape(own, net.Concat(*lead, [HEADS], [depth], axis=0)), perm=order)
        for own, order in ((q, [0, 2, 1, 3]), (k, [0, 2, 3, 1]), (v, [0, 2, 1, 3]))
    )
    if style == "optimum":
        weights = net.Softmax(net.Add(net.Div(net.MatMul(q, k), depth**0.5), mask), axis=-1)
    else:
        logits = net.MatMul(net.Mul(q, depth**-0.25), net.Mul(k, depth**-0.25))
        weights = net.Softmax(net.Add(logits, mask), axis=-1)
        weights = net.Where(net.IsNaN(weights), 0.0, weights)
    mixed = net.Transpose(net.MatMul(weights, v), perm=[0, 2, 1, 3])
    return net.Reshape(mixed, net.Concat(*lead, [-1], axis=0))


def encoder(net, style="optimum"):
    """One BERT layer, from `ids` and `mask`. Returns the token vectors."""
    net.opset = OPSETS[style]
    ids, mask = (net.input(["batch", "tokens"], name, np.int64) for name in ("ids", "mask"))
    positions = net.Slice(np.arange(POSITIONS)[None], [0], size(net, ids, 1), [1])
    x = net.Add(
        net.Gather(net.normal(WORDS, WIDTH), ids), net.Gather(net.normal(POSITIONS, WIDTH), positions)
    )
    x = layer_norm(net, x)
    x = layer_norm(
        net, net.Add(dense(net, _attention(net, x, _mask(net, mask, style), style), WIDTH, WIDTH), x)
    )
    hidden = gelu(net, dense(net, x, WIDTH, 2 * WIDTH))
    return layer_norm(net, net.Add(dense(net, hidden, 2 * WIDTH, WIDTH), x))


def sentences(lengths, seed=0):
    """Unpadded, and without the word 0."""
    rng = np.random.default_rng(seed)
    return [{"ids": rng.integers(1, WORDS, (1, n)), "mask": np.ones((1, n), np.int64)} for n in lengths]


def padded(sentence, length, fill=0):
    """`fill` is one id, or one for each position."""
    count, ids = sentence["ids"].shape[1], np.zeros((1, length), np.int64) + fill
    ids[:, :count] = sentence["ids"]
    return {"ids": ids, "mask": (np.arange(length)[None] < count).astype(np.int64)}


def batched(feeds):
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}
