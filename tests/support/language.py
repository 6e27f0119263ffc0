"""Tiny random language models in Hugging Face's folders, and a text for them."""

import functools
import itertools
import json
import random
import re
from collections import Counter

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

FAMILIES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3", "smollm3": "SmolLM3"}
BEGIN, TURN, END = "<|begin|>", "<|turn|>", "<|end|>"  # the tokens 0, 1 and 2
VOCABULARY = 300
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}"
    "{{ eos_token }}\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_TYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def _text():
    draw = random.Random(0).choice
    nouns = "river", "miller", "garden", "window", "letter", "engine", "café", "child", "harbour", "mountain"
    verbs = "follows", "paints", "remembers", "opens", "carries", "finds", "measures"
    adjectives = "quiet", "old", "green", "narrow", "bright", "heavy"
    ends = ". ", ". ", "! ", " in 1907. ", " again → twice. ", ".\n\n"
    return "".join(
        f"The {draw(adjectives)} {draw(nouns)} {draw(verbs)} a {draw(nouns)}{draw(ends)}" for _ in range(150)
    )


TEXT = _text()


@functools.cache
def _tokenizer():
    """Byte-level BPE with the commonest pairs of the text, as in tokenizer.json."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [x for x in range(256) if x not in plain]
    letters = [chr(x if x in plain else 256 + hidden.index(x)) for x in range(256)]
    words = [" ".join(letters[x] for x in word.encode()) for word in re.findall(r" ?[^\W\d]+", TEXT)]
    tokens, merges = [BEGIN, TURN, END, *letters], []
    while len(tokens) < VOCABULARY:
        ((pair, _),) = Counter(x for word in words for x in itertools.pairwise(word.split())).most_common(1)
        words = [f" {word} ".replace(" {} {} ".format(*pair), " {}{} ".format(*pair)) for word in words]
        tokens.append("".join(pair))
        merges.append(pair)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    added = [{"id": i, "content": x, "special": True, **flags} for i, x in enumerate(tokens[:3])]
    model = {"type": "BPE", "vocab": {x: i for i, x in enumerate(tokens)}, "merges": merges}
    return json.dumps(
        {"version": "1.0", "added_tokens": added, "pre_tokenizer": level, "decoder": level, "model": model}
    )


def write_tokenizer(path):
    path.mkdir(parents=True, exist_ok=True)
    (path / "tokenizer.json").write_text(_tokenizer(), "utf-8")
    settings = {"bos_token": BEGIN, "eos_token": END, "chat_template": CHAT_TEMPLATE}
    (path / "tokenizer_config.json").write_text(json.dumps(settings))


def write_folder(path, family="llama", seed=0, **config):
    """`config` goes into config.json, and the weights follow its sizes, biases, tying and `dtype`."""
    config = {
        "model_type": family,
        "architectures": [f"{FAMILIES[family]}ForCausalLM"],
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": 2,
        "dtype": "float32",
        **{"qwen3": {"head_dim": 32}, "smollm3": {"no_rope_layer_interval": 2}}.get(family, {}),
        **config,
    }
    write_tokenizer(path)
    (path / "config.json").write_text(json.dumps(config, indent=2))
    tensors = {name: x.astype(_TYPES[config["dtype"]]) for name, x in _tensors(family, config, seed).items()}
    save_file(tensors, path / "model.safetensors", {"format": "pt"})
    return path


def _tensors(family, config, seed):
    """Scores have a deviation of about 2, and so have the logits."""
    rng, tensors = np.random.default_rng(seed), {}
    width, hidden, heads = (config[x] for x in ("hidden_size", "intermediate_size", "num_attention_heads"))
    size = config.get("head_dim") or width // heads

    def linear(name, outputs, inputs, gain=1.0, has_bias=False):
        tensors[f"{name}.weight"] = rng.standard_normal((outputs, inputs), np.float32) * (gain / inputs**0.5)
        if has_bias:
            tensors[f"{name}.bias"] = rng.normal(0, 0.3, outputs)

    def norm(name, channels, gain=1.0):
        tensors[f"{name}.weight"] = rng.uniform(0.6, 1.4, channels) * gain

    linear("model.embed_tokens", config["vocab_size"], width, 2)
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        biased, keys = config.get("attention_bias"), config["num_key_value_heads"] * size
        for name, outputs, gain in ("q", heads * size, 1.4), ("k", keys, 1.4), ("v", keys, 1):
            linear(f"{layer}.self_attn.{name}_proj", outputs, width, gain, biased or family == "qwen2")
            if family == "qwen3" and name != "v":
                norm(f"{layer}.self_attn.{name}_norm", size, gain)
        linear(f"{layer}.self_attn.o_proj", width, heads * size, 0.5, biased)
        for name, outputs, inputs in ("gate", hidden, width), ("up", hidden, width), ("down", width, hidden):
            linear(f"{layer}.mlp.{name}_proj", outputs, inputs, 0.9, config.get("mlp_bias"))
        norm(f"{layer}.input_layernorm", width)
        norm(f"{layer}.post_attention_layernorm", width)
    norm("model.norm", width)
    if not config.get("tie_word_embeddings", family == "smollm3"):
        linear("lm_head", config["vocab_size"], width, 2)
    return tensors
