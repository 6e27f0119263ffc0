"""Language models in ONNX, with past keys and values."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

from intone import IntoneError
from intone.importers.decoders import files_of_decoder, is_decoder, read_decoder
from intone.importers.onnx.runtime import float_session

from support.language import CHAT_TEMPLATE, VOCABULARY, OnnxDecoder, write_folder
from support.networks import residual_network
from support.transformers import encoder

IDS = np.random.default_rng(1).integers(VOCABULARY, size=180)  # far more than the reader itself checks


def logits_in_onnx_runtime(path):
    session = float_session(path, "the test's model", 1)
    feed = {"input_ids": IDS, "position_ids": np.arange(len(IDS)), "attention_mask": np.ones_like(IDS)}
    empty = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[3:]}
    return session.run(None, {name: x[None] for name, x in feed.items()} | empty)[0][0]


def assert_like(path, original, tolerance=2e-4):
    decoder = read_decoder(path).decoder
    np.testing.assert_allclose(decoder.head(decoder(IDS)), logits_in_onnx_runtime(original), atol=tolerance)
    return decoder


def changed(model, **methods):
    return type("Changed", (OnnxDecoder,), methods)(**model)


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"is_gpt2": True},
        {"is_gpt2": True, "is_tied": False, "window": 2},
        {"is_tied": False, "has_head_norms": True},
        {"is_interleaved": True, "has_head_norms": True},
        {"window": 100},
    ],
    ids=str,
)
def test_gives_the_logits_of_onnx_runtime(tmp_path, style):
    path = (model := OnnxDecoder(**style)).write(tmp_path)
    assert is_decoder(path) and is_decoder(tmp_path)
    decoder = assert_like(path, path)
    assert (decoder.head.weight is decoder.embedding) == model.is_tied
    assert decoder.longest == (model.longest if model.is_gpt2 else None)
    assert [x.window for x in decoder.blocks[::2]] == [model.window] * 2


def test_a_long_window_is_found(tmp_path):
    OnnxDecoder(window=4096).write(tmp_path)
    assert read_decoder(tmp_path).decoder.blocks[0].window == 4096


def gelu(self, x):
    return self.net.Mul(self.net.Mul(x, 0.5), self.net.Add(self.net.Erf(self.net.Div(x, 2**0.5)), 1.0))


@pytest.mark.parametrize("name, activation", [("gelu", gelu), ("relu", lambda self, x: self.net.Relu(x))])
def test_activations(tmp_path, name, activation):
    path = changed({}, activation=activation).write(tmp_path)
    assert assert_like(path, path).blocks[1].activation == name


def test_a_gate_in_one_layer_with_the_way_up(tmp_path):
    def perceptron(self, x):
        gate, up = self.net.Split(self.linear(x, self.width, 2 * self.hidden), axis=2, outputs=2)
        return self.linear(self.net.Mul(self.activation(gate), up), self.hidden, self.width)

    path = changed({"is_tied": False}, perceptron=perceptron).write(tmp_path)
    assert_like(path, path)


def test_float16_stays_as_it_is_stored(tmp_path):
    path = OnnxDecoder(dtype="float16").write(tmp_path / "half")
    assert assert_like(path, OnnxDecoder().write(tmp_path), 0.05).embedding.dtype == np.float16


def test_a_model_that_takes_one_token_at_a_time(tmp_path):
    assert_like(OnnxDecoder(length=1).write(tmp_path / "one"), OnnxDecoder().write(tmp_path))


def test_a_merged_model_with_external_weights(tmp_path):
    model = onnx.load(original := OnnxDecoder().write(tmp_path))
    graph = model.graph
    branch = helper.make_graph(graph.node, "branch", [], graph.output)
    for y in graph.output:
        y.name = f"merged_{y.name}"
    names = [y.name for y in graph.output]
    graph.ClearField("node")
    graph.node.append(
        helper.make_node("If", ["use_cache_branch"], names, then_branch=branch, else_branch=branch)
    )
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    path = tmp_path / "decoder_model_merged.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    assert_like(path, original)
    names = {"decoder_model_merged.onnx", "weights", "tokenizer.json", "tokenizer_config.json"}
    assert {x.name for x in files_of_decoder(path)} == {x.name for x in read_decoder(path).files} == names


def test_what_lies_beside_it(tmp_path):
    path = OnnxDecoder().write(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"max_position_embeddings": 77, "eos_token_id": 9}))
    (tmp_path / "onnx").mkdir()
    below = path.rename(tmp_path / "onnx" / "model.onnx")
    for given in tmp_path, below.parent, below:
        original = read_decoder(given)
        assert (original.decoder.longest, original.language.end_tokens) == (77, (2, 9))
        assert original.language.chat_template == CHAT_TEMPLATE
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(IntoneError, match=r"onnx/tokenizer\.json is missing"):
        read_decoder(below)


def test_which_model_a_folder_means(tmp_path):
    shutil.copy(path := OnnxDecoder().write(tmp_path), tmp_path / "a.onnx")
    assert path in read_decoder(tmp_path).files
    path.rename(tmp_path / "b.onnx")
    with pytest.raises(IntoneError, match=r"several decoders: a\.onnx, b\.onnx"):
        read_decoder(tmp_path)
    assert tmp_path / "model.safetensors" in read_decoder(write_folder(tmp_path)).files


def capped(net, x):
    return net.Mul(net.Tanh(net.Div(x, 10.0)), 10.0)


def slowed_past_150(self):
    is_far, angles = self.net.Greater(self.net.ReduceMax(self.positions), 150), OnnxDecoder.angles(self)
    return self.net.Where(is_far, self.net.Div(angles, 2.0), angles)


def in_chunks(self, query, key):
    net = self.net
    return net.And(net.LessOrEqual(key, query), net.Equal(net.Div(query, 64), net.Div(key, 64)))


def three_deep(self, x):
    return self.linear(OnnxDecoder.perceptron(self, x), self.width, self.width)


def dequantized(self, table, ids):
    return self.net.Gather(self.net.DequantizeLinear(np.int8(table * 50), 0.02), ids)


def with_types(self, table, ids):
    return self.net.Gather(
        table, self.net.Add(ids, self.net.input([1, "tokens"], "token_type_ids", np.int64))
    )


@pytest.mark.parametrize(
    "method, change, cause",
    [
        ("activation", lambda self, x: self.net.Softplus(x), "in layer 0, its activation .* Softplus"),
        ("embed", lambda self, table, ids: self.net.Mul(self.net.Gather(table, ids), 8.0), "unscaled sum"),
        ("embed", lambda self, table, ids: self.net.Gather(table, self.net.Neg(ids)), "plain rows"),
        ("embed", with_types, "token_type_ids"),
        ("embed", dequantized, "is a quantized decoder"),
        ("scores", lambda self, q, k: capped(self.net, OnnxDecoder.scores(self, q, k)), "attention .* Tanh"),
        ("logits", lambda self, *x: capped(self.net, OnnxDecoder.logits(self, *x)), "its head .* Tanh"),
        ("sees", lambda self, query, key: self.net.Less(key, self.net.Add(query, 2)), "not be causal"),
        ("sees", in_chunks, "neither causal nor a sliding window"),
        ("angles", slowed_past_150, "steady rate"),
        ("perceptron", three_deep, "passes 11 products"),
    ],
)
def test_what_a_decoder_cannot_describe_is_refused(tmp_path, method, change, cause):
    path = changed({}, **{method: change}).write(tmp_path)
    assert is_decoder(path)
    with pytest.raises(IntoneError, match=cause):
        read_decoder(path)


@pytest.mark.parametrize("build", [residual_network, encoder])
def test_ordinary_models_are_no_decoders(net, build):
    outputs = build(net)
    path = net.save(*([outputs] if isinstance(outputs, str) else outputs))
    (path.parent / "config.json").write_text("{}")
    assert not is_decoder(path) and not is_decoder(path.parent)
    with pytest.raises(IntoneError, match="is not a language model"):
        read_decoder(path)


@pytest.mark.parametrize(
    "name, kind, shape",
    [
        ("states", onnx.TensorProto.FLOAT, ["batch", 1500, 64]),
        ("encoder_attention_mask", onnx.TensorProto.INT64, ["batch", "source"]),
    ],
)
def test_a_decoder_that_reads_an_encoder_is_an_ordinary_model(tmp_path, name, kind, shape):
    model = onnx.load(path := OnnxDecoder().write(tmp_path))
    model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
    onnx.save(model, path)
    assert not is_decoder(path)


def test_damaged_files_are_left_to_the_ordinary_reader(tmp_path):
    data = (path := OnnxDecoder().write(tmp_path)).read_bytes()
    for damaged in (
        b"",
        data[: len(data) // 2],
        b"\xff" * 999,
        bytes(999),
        np.random.default_rng(0).bytes(999),
    ):
        path.write_bytes(damaged)
        assert not is_decoder(path)
    assert not is_decoder(tmp_path / "missing.onnx") and not is_decoder(tmp_path / ("x" * 999))
