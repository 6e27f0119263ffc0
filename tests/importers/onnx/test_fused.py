"""Models that ONNX Runtime has optimised, against ONNX Runtime."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest

import intone
from intone import IntoneError
from intone.codegen import TARGETS, emit

from support.networks import residual_network
from support.transformers import HEADS, POSITIONS, WIDTH, WORDS, batched, encoder, padded, sentences

MS = {"domain": "com.microsoft"}
WIDE = {"weight_bits": 16, "activation_bits": 16}
LENGTHS = [3, 9, 16, 12, 5, 16, 1, 7, 14, 10]


def check(net, *outputs, samples=None, least=55):
    """In 16 bits, so that a slip in a formula cannot hide in the noise."""
    model = net.quantize(*outputs, samples=samples, **WIDE)
    assert net.sqnr(model) > least
    assert all(port.batch_axis is not None for port in model.inputs)
    return model


def tokens(net, **widths):
    """Samples of several lengths, for inputs that are made here."""
    for name, width in widths.items():
        net.input(["batch", "tokens", width], name)
    return [{name: net.normal(1, n, width).astype("f4") for name, width in widths.items()} for n in LENGTHS]


def with_masks(net, samples, form):
    shape = {"lengths": ["batch"], "flags": ["batch", "tokens"], "pairs": ["batch", "tokens", "tokens"]}[form]
    for sample in samples:
        count = next(iter(sample.values())).shape[1]
        flags = net.rng.random((1, *[count] * (len(shape) - 1))) < 0.7
        flags[..., 0] = True
        sample["mask"] = (net.rng.integers(1, count + 1, 1) if form == "lengths" else flags).astype(np.int32)
    return net.input(shape, "mask", np.int32)


def optimized(net, level):
    options, source = onnxruntime.SessionOptions(), net.path
    net.path, options.log_severity_level = source.with_name("optimized.onnx"), 3
    options.optimized_model_filepath = str(net.path)
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    onnxruntime.InferenceSession(source, options)
    return {node.op_type for node in onnx.load(net.path).graph.node}


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("form", ["lengths", "flags", "pairs"])
def test_attention(net, form, unidirectional):
    samples, attributes = tokens(net, x=12), {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 6], "scale": 0.4}
    given = net.normal(12, 22) / 3, net.normal(22), with_masks(net, samples, form)
    check(net, net.Attention("x", *given, unidirectional=unidirectional, **attributes, **MS), samples=samples)


def test_attention_with_a_past(net):
    x, past = net.input([1, 3, 8]), net.Transpose(net.input([1, 2, 2, 4, 4], "past"), perm=[1, 0, 2, 3, 4])
    given = net.normal(8, 24) / 3, net.normal(24), "", past
    check(net, *net.Attention(x, *given, num_heads=2, unidirectional=1, outputs=2, **MS))


def test_attention_with_a_bias_and_a_mask_that_is_the_same_for_all_keys(net):
    given = net.normal(8, 24) / 3, net.normal(24), np.zeros((1, 1), np.int32), "", net.normal(1, 2, 3, 3)
    check(net, net.Attention(net.input(["batch", 3, 8]), *given, num_heads=2, **MS))


@pytest.mark.parametrize("form", ["lengths", "flags", "pairs"])
def test_multi_head_attention(net, form):
    samples = tokens(net, q=8, k=8, v=12)
    y = net.MultiHeadAttention(*"qkv", net.normal(28), with_masks(net, samples, form), num_heads=2, **MS)
    check(net, y, samples=samples)


def test_multi_head_attention_with_a_past(net):
    new = [net.input(["batch", 3, 8], name) for name in "qkv"]
    past = [net.input(["batch", 2, 4, 4], name) for name in ("keys", "values")]
    given = net.normal(24), "", net.normal(1, 2, 3, 7), *past
    check(net, *net.MultiHeadAttention(*new, *given, num_heads=2, unidirectional=1, outputs=3, **MS))


def test_cross_attention_to_keys_that_come_by_heads(net):
    k, v = (net.input(["batch", 2, 5, 4], name) for name in "kv")
    check(net, net.MultiHeadAttention(net.input(["batch", 3, 8]), k, v, net.normal(24), num_heads=2, **MS))


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"local_window_size": 3, "softcap": 2.0},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("widths", [{"q": 64, "k": 32, "v": 32}, {"qkv": 128}], ids="".join)
def test_group_query_attention(net, widths, attributes):
    samples, angles = tokens(net, **widths), net.normal(16, 8) * 3
    sizes = net.Shape(next(iter(widths)))
    total = net.Cast(net.Gather(sizes, 1), to=6)
    lasts = net.Expand(net.Sub(total, np.int32(1)), net.Slice(sizes, [0], [1]))
    given = [*widths, *[""] * (5 - len(widths)), lasts, total]
    given += [np.cos(angles), np.sin(angles)] * attributes.get("do_rotary", 0)
    y, _, _ = net.GroupQueryAttention(*given, num_heads=4, kv_num_heads=2, outputs=3, **attributes, **MS)
    check(net, y, samples=samples)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("attributes", [{}, {"num_heads": 1, "rotary_embedding_dim": 8}], ids=str)
def test_rotary_embedding_from_a_first_position(net, attributes, interleaved):
    samples, angles = tokens(net, x=16), net.normal(20, 4) * 3
    y = net.RotaryEmbedding(
        "x", [2], np.cos(angles), np.sin(angles), interleaved=interleaved, **attributes, **MS
    )
    check(net, y, samples=samples)


@pytest.mark.parametrize(
    ("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
def test_skip_normalizations(net, op, vectors):
    samples = tokens(net, x=8, skip=8)
    y, *_, total = getattr(net, op)("x", "skip", *net.normal(vectors, 8), epsilon=0.3, outputs=4, **MS)
    check(net, y, total, samples=samples)


def test_an_output_that_is_not_computed_is_named(net):
    x = net.input([1, 2, 8])
    _, mean = net.SkipLayerNormalization(x, x, net.normal(8), outputs=2, **MS)
    with pytest.raises(IntoneError, match=f'its output "{mean}" is not supported'):
        net.quantize(mean)


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.SimplifiedLayerNormalization(x, net.normal(8), epsilon=0.3),
        lambda net, x: net.Gelu(x, **MS),
        lambda net, x: net.BiasGelu(x, net.normal(8), **MS),
        lambda net, x: net.FastGelu(x, net.normal(8), **MS),
        lambda net, x: net.QuickGelu(x, **MS),
        lambda net, x: net.QuickGelu(x, alpha=1.0, **MS),
        lambda net, x: net.FusedMatMul(x, net.normal(5, 8), transB=1, alpha=0.5, **MS),
        lambda net, x: net.FusedMatMul(x, x, transA=1, **MS),
    ],
)
def test_layers_on_tokens(net, build):
    check(net, build(net, "x"), samples=tokens(net, x=8))


def test_a_product_with_its_batch_transposed(net):
    x = net.Transpose(net.input(["batch", 3, 4, 5]), perm=[2, 0, 1, 3])
    check(net, net.FusedMatMul(x, x, transBatchA=1, transBatchB=1, transB=1, **MS))


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", []), ("Tanh", []), ("LeakyRelu", [0.3]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.4, 0.3])],
)
def test_a_convolution_with_a_sum_and_an_activation(net, activation, parameters):
    x, attributes = net.input(["batch", 4, 5, 5]), {"activation_params": parameters} if parameters else {}
    y = net.FusedConv(
        x, net.weights(4, 4, 3, 3), net.normal(4), x, pads=[1] * 4, activation=activation, **attributes, **MS
    )
    check(net, y)


def test_a_dense_layers_alpha_is_not_that_of_its_activation(net):
    given = net.input(["batch", 8]), net.normal(5, 8), net.normal(5)
    check(net, net.FusedGemm(*given, transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.2, **MS))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_for_which_onnx_runtime_has_no_kernel(net, channels_last):
    order, (gain, offset, bias) = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3), net.normal(3, 6, 1, 1)
    x, skip = net.normal(4, 6, 3, 5).astype("f4"), net.normal(4, 6).astype("f4")
    groups = (x + skip[..., None, None] + bias).reshape(4, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    linear = (normal.reshape(x.shape) * gain + offset).transpose(order)
    feed = {"x": x.transpose(order), "skip": skip}
    given = [net.input(["batch", *array.shape[1:]], name) for name, array in feed.items()]
    attributes = {"groups": 2, "activation": 1, "channels_last": channels_last}
    y = net.SkipGroupNorm(given[0], gain.ravel(), offset.ravel(), given[1], bias.ravel(), **attributes, **MS)
    got = intone.Session(net.quantize(y, samples=[feed], **WIDE), backend="reference").run(feed)[y]
    np.testing.assert_allclose(got, linear / (1 + np.exp(-linear)), atol=3e-3)


def test_a_gated_gelu_for_which_onnx_runtime_has_no_kernel(net):
    x, bias, weights = net.input(["batch", 3, 8]), net.normal(8), net.normal(4, 4)
    net.opset, samples = 20, net.samples()
    values, gates = net.Split(net.Add(x, bias), axis=2, num_outputs=2, outputs=2)
    y = net.Gelu(net.Add(net.MatMul(net.Mul(values, net.Gelu(gates)), weights), bias[:4]), approximate="tanh")
    plain = net.Add(net.Add(y, bias[4:]), y)
    y = net.GemmFastGelu(net.BiasSplitGelu(x, bias, **MS), weights, bias[:4], **MS)
    model = net.quantize(net.BiasAdd(y, bias[4:], y, **MS), samples=samples, **WIDE)
    del net.nodes[-3:]
    net.save(plain)
    assert net.sqnr(model) > 55


def fused_encoder(net):
    """The layer of `encoder`, as Optimum writes it."""
    ids, mask = (net.Cast(net.input(["batch", "tokens"], name, np.int64), to=6) for name in ("ids", "mask"))

    def norm():
        return 1 + net.normal(WIDTH) / 8, net.normal(WIDTH) / 8

    def joined(x, inputs, skip):
        product = net.MatMul(x, net.weights(WIDTH, inputs).T)
        return net.SkipLayerNormalization(product, skip, *norm(), net.normal(WIDTH) / 8, **MS)

    tables = net.normal(WORDS, WIDTH), net.normal(POSITIONS, WIDTH)
    x, counts = net.EmbedLayerNormalization(ids, "", *tables, "", *norm(), mask, outputs=2, **MS)
    qkv = net.weights(3 * WIDTH, WIDTH).T, net.normal(3 * WIDTH) / 8
    x = joined(net.Attention(x, *qkv, counts, num_heads=HEADS, **MS), WIDTH, x)
    hidden = net.BiasGelu(net.MatMul(x, net.weights(2 * WIDTH, WIDTH).T), net.normal(2 * WIDTH) / 8, **MS)
    return joined(hidden, 2 * WIDTH, x)


def test_an_optimised_encoder_takes_any_batch_length_and_padding(net):
    model = net.quantize(fused_encoder(net), samples=sentences(LENGTHS * 3), pooling="mean")
    feed = batched([padded(sentence, 11, fill=7) for sentence in sentences([4, 11, 2], seed=1)])
    (want,), keep = net.run(feed).values(), feed["mask"][..., None]
    got, pooled = intone.Session(model, backend="reference").run(feed).values()
    assert np.square((got - want) * keep).sum() < 1e-3 * np.square(want * keep).sum()
    np.testing.assert_allclose(pooled, (want * keep).sum(1) / keep.sum(1), atol=0.05)


def test_an_optimised_encoder_has_the_products_of_the_plain_one(net):
    def products(build):
        fresh = type(net)(net.path)
        program = fresh.quantize(build(fresh), samples=sentences(LENGTHS * 3)).program
        return collections.Counter(x.kind for x in emit(program, TARGETS["neon"]).calls if "matmul" in x.kind)

    assert products(fused_encoder) == products(encoder) != {}


@pytest.mark.parametrize(
    ("build", "samples", "fused"),
    [(residual_network, None, {"FusedConv"}), (encoder, sentences(LENGTHS), {"FusedMatMul", "BiasGelu"})],
)
def test_what_onnx_runtime_saves(net, build, samples, fused):
    net.save(build(net))
    assert optimized(net, "EXTENDED") >= fused
    samples = samples or net.samples()
    assert net.sqnr(intone.quantize(net.path, samples, **WIDE), samples) > 50


def test_a_layout_for_one_processor_is_refused_with_the_way_out(net):
    y = net.ReorderInput(net.input([1, 8, 4, 4]), domain="com.microsoft.nchwc")
    with pytest.raises(IntoneError, match=r"one kind of processor.*ORT_ENABLE_EXTENDED"):
        net.quantize(y)
