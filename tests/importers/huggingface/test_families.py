"""Each family beside a reference that computes one token and one head at a time, in float64."""

import json
import math

import numpy as np
import pytest
from safetensors.numpy import load_file

from intone.importers.decoders import read_decoder
from intone.importers.huggingface.config import read_config

from support.language import VOCABULARY, write_folder

IDS = np.random.default_rng(1).integers(VOCABULARY, size=40)
PLAIN = 1e4 ** -(np.arange(8) / 8)
ERF = np.vectorize(math.erf)
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
ORIGINAL = "original_max_position_embeddings"


def silu(x):
    return x / (1 + np.exp(-x))


def reference(folder, frequencies=(PLAIN, PLAIN), windows=(99, 99), growth=1, activation=silu):
    tensors = {name: x.astype(float) for name, x in load_file(folder / "model.safetensors").items()}

    def linear(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def norm(name, x):
        gain = tensors.get(f"{name}.weight")
        return x if gain is None else gain * x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5)

    def turned(x, speeds):
        real, imaginary = np.split(x, 2, -1)
        return growth * (real + 1j * imaginary) * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)

    x = tensors["model.embed_tokens.weight"][IDS]
    for layer, (speeds, window) in enumerate(zip(frequencies, windows, strict=True)):
        at, size = f"model.layers.{layer}.", 2 * len(speeds)
        read = norm(at + "input_layernorm", x)
        q, k, v = (linear(f"{at}self_attn.{n}_proj", read).reshape(len(x), -1, size) for n in "qkv")
        q, k = (
            turned(norm(at + "self_attn.q_norm", q), speeds),
            turned(norm(at + "self_attn.k_norm", k), speeds),
        )
        mixed = np.zeros((*q.shape[:2], size))
        for token, head in np.ndindex(q.shape[:2]):
            seen = slice(max(0, token + 1 - window), token + 1), head * k.shape[1] // q.shape[1]
            shares = np.exp((k[seen] @ q[token, head].conj()).real / size**0.5)
            mixed[token, head] = shares @ v[seen] / shares.sum()
        x = x + linear(at + "self_attn.o_proj", mixed.reshape(len(x), -1))
        read = norm(at + "post_attention_layernorm", x)
        hidden = activation(linear(at + "mlp.gate_proj", read)) * linear(at + "mlp.up_proj", read)
        x = x + linear(at + "mlp.down_proj", hidden)
    return linear("lm_head" if "lm_head.weight" in tensors else "model.embed_tokens", norm("model.norm", x))


def llama3(speed):
    wavelength = math.tau / speed
    blend = (64 / wavelength - 1) / (4 - 1)
    return speed if wavelength < 16 else speed / 8 if wavelength > 64 else speed * (blend + (1 - blend) / 8)


# Within 1024 positions, 32 turns fall between channels 1 and 2, and one between 4 and 5.
YARN = {"frequencies": [PLAIN * [1, 1, 13 / 16, 10 / 16, 7 / 16, 1 / 4, 1 / 4, 1 / 4]] * 2}
SLIDING = {"use_sliding_window": True, "sliding_window": 7}
SMOL = {"frequencies": [2e6 ** -(np.arange(8) / 8), np.zeros(8)]}


@pytest.mark.parametrize(
    "family, config, meaning",
    [
        ("llama", {}, {}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "dtype": "float16"}, {}),
        ("llama", {"tie_word_embeddings": True, "dtype": "bfloat16", "num_key_value_heads": 4}, {}),
        ("llama", {"hidden_act": "gelu"}, {"activation": lambda x: x / 2 * (1 + ERF(x / 2**0.5))}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 3}}, {"frequencies": [PLAIN / 3] * 2}),
        (
            "llama",
            {"rope_theta": 5e4, "rope_scaling": {**LLAMA3, ORIGINAL: 64}},
            {"frequencies": [np.array([llama3(5e4 ** -(i / 8)) for i in range(8)])] * 2},
        ),
        (
            "qwen2",
            {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, ORIGINAL: 1024}},
            {**YARN, "growth": 1 + 0.1 * math.log(4)},
        ),
        ("mistral", {"sliding_window": 7}, {"windows": (7, 7)}),
        ("qwen2", {"sliding_window": 7, "max_window_layers": 0}, {}),
        ("qwen2", {**SLIDING, "max_window_layers": 1}, {"windows": (99, 7)}),
        ("qwen2", {**SLIDING, "layer_types": ["sliding_attention", "full_attention"]}, {"windows": (7, 99)}),
        ("qwen3", {}, {"frequencies": [1e4 ** -(np.arange(16) / 16)] * 2}),
        ("smollm3", {}, SMOL),
        ("smollm3", SLIDING, {**SMOL, "windows": (99, 7)}),
    ],
)
def test_logits(tmp_path, family, config, meaning):
    decoder = read_decoder(write_folder(tmp_path, family, **config)).decoder
    np.testing.assert_allclose(decoder.head(decoder(IDS)), reference(tmp_path, **meaning), atol=1e-4)
    assert (decoder.head.weight is decoder.embedding) == config.get(
        "tie_word_embeddings", family == "smollm3"
    )
    assert decoder.embedding.dtype.name == config.get("dtype", "float32")
    assert not decoder.embedding.flags.writeable  # it is the file's own


USUAL = {
    "attention_dropout": 0.0,
    "bos_token_id": 1,
    "eos_token_id": [2, 3],
    "hidden_act": "silu",
    "initializer_range": 0.02,
    "torch_dtype": "bfloat16",
    "transformers_version": "4.43.1",
    "use_cache": True,
}
BIASES = {"attention_bias": False, "mlp_bias": False, "pretraining_tp": 1}
WINDOWS = {"use_sliding_window": False, "max_window_layers": 21}


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize(
    "family, config",
    [
        ("llama", {**BIASES, "rope_scaling": {**LLAMA3, ORIGINAL: 8192}, "head_dim": 64}),
        ("llama", {**BIASES, "is_llama_config": True, "rope_interleaved": False, "_name_or_path": "a/b"}),
        ("llama", {"transformers.js_config": {"kv_cache_dtype": {"fp16": "float16"}}, "rope_scaling": None}),
        ("mistral", {"sliding_window": None, "head_dim": None}),
        ("qwen2", {**WINDOWS, "sliding_window": 131072, "use_mrope": False}),
        ("qwen3", {**WINDOWS, "sliding_window": None, "attention_bias": False, "head_dim": 128}),
        ("smollm3", {**BIASES, **WINDOWS, "no_rope_layers": [1, 1, 1, 0] * 9, "no_rope_layer_interval": 4}),
    ],
)
def test_the_settings_of_published_models_are_read(tmp_path, family, config, version):
    settings = {"model_type": family, **USUAL, **config, "rope_theta": 5e5}
    if version == 5:
        rope = settings.pop("rope_scaling", None) or {"rope_type": "default"}
        settings["rope_parameters"] = {**rope, "rope_theta": settings.pop("rope_theta")}
        settings |= {"dtype": settings.pop("torch_dtype"), "pad_token_id": None}
    (path := tmp_path / "config.json").write_text(json.dumps(settings))
    read = read_config(path)
    assert (read.rope_parameters.rope_theta, read.window(0), read.window(31)) == (5e5, None, None)
