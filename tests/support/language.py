"""Tiny random language models, in Hugging Face's folders and in ONNX, and a text for them."""

import functools
import itertools
import json
import random
import re
from collections import Counter
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from support.networks import Net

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
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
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


@dataclass
class OnnxDecoder:
    """Two layers with past keys and values, like Llama's unless it `is_gpt2`. Tests override its methods."""

    is_gpt2: bool = False
    is_interleaved: bool = False
    has_head_norms: bool = False
    is_tied: bool = True
    window: int | None = None
    dtype: str = "float32"
    length: int | str = "tokens"

    width, hidden, heads, size, longest = 64, 96, 4, 16, 200

    def write(self, path):
        """Into a folder, with its tokenizer."""
        write_tokenizer(path)
        net = self.net = Net(path / "model.onnx")
        net.dtype, self.shared = np.dtype(self.dtype), self.heads if self.is_gpt2 else 2
        ids = net.input(["batch", self.length], "input_ids", np.int64)
        self.positions = net.input(["batch", self.length], "position_ids", np.int64)
        self.mask = net.input(["batch", "all"], "attention_mask", np.int64)
        table, presents = net.normal(VOCABULARY, self.width) / 4, []
        x = self.embed(table, ids)
        for layer in range(2):
            pasts = [
                net.input(["batch", self.shared, "past", self.size], f"past_key_values.{layer}.{name}")
                for name in ("key", "value")
            ]
            x = net.Add(x, self.attention(self.norm(x, self.width), pasts, presents))
            x = net.Add(self.perceptron(self.norm(x, self.width)), x)
        head = table if self.is_tied else net.normal(*table.shape) / 4
        return net.save(self.logits(self.norm(x, self.width), head), *presents)

    def embed(self, table, ids):
        x, net = self.net.Gather(table, ids), self.net
        if not self.is_gpt2:
            return x
        return net.Add(x, net.Gather(net.normal(self.longest, self.width) / 4, self.positions))

    def logits(self, x, head):
        return self.net.MatMul(x, self.net.Transpose(head))

    def linear(self, x, inputs, outputs):
        net, weights = self.net, self.net.weights(outputs, inputs).T
        if not self.is_gpt2:
            y = net.MatMul(x, weights)
            return y if self.is_tied else net.Add(net.normal(outputs) / 4, y)
        y = net.Gemm(net.Reshape(x, [-1, inputs]), weights, net.normal(outputs) / 4)
        return net.Reshape(y, net.Concat(net.Shape(x, end=2), [outputs], axis=0))

    def norm(self, x, channels):
        net, gain = self.net, self.net.rng.uniform(0.6, 1.4, channels)
        if self.is_gpt2:
            return net.LayerNormalization(x, gain, net.normal(channels) / 4, epsilon=2e-5)
        return net.Mul(gain, net.Div(x, net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), axes=[-1]), 1e-4))))

    def angles(self):
        """[batch, tokens, 1, size / 2]"""
        net = self.net
        positions = net.Cast(net.Unsqueeze(self.positions, [2, 3]), to=1)
        return net.Mul(positions, net.Cast(2.0 ** -np.arange(self.size // 2), to=1))

    def turn(self, x):
        net, angles, axis = self.net, self.angles(), 4 if self.is_interleaved else 3
        cos, sin = (net.Unsqueeze(net.CastLike(f(angles), x), [axis]) for f in (net.Cos, net.Sin))
        pairs = net.Reshape(x, [0, 0, 0, -1, 2] if self.is_interleaved else [0, 0, 0, 2, -1])
        a, b = net.Split(pairs, axis=axis, outputs=2)
        a, b = net.Sub(net.Mul(a, cos), net.Mul(b, sin)), net.Add(net.Mul(b, cos), net.Mul(a, sin))
        return net.Reshape(net.Concat(a, b, axis=axis), [0, 0, 0, -1])

    def sees(self, query, key):
        net, ago = self.net, self.net.Sub(query, key)
        is_past = net.GreaterOrEqual(ago, 0)
        return net.And(is_past, net.Less(ago, self.window)) if self.window else is_past

    def scores(self, q, k):
        return self.net.Mul(self.net.MatMul(q, self.net.Transpose(k, perm=[0, 1, 3, 2])), 0.3)

    def attention(self, x, pasts, presents):
        net, narrow = self.net, self.shared * self.size
        if self.is_gpt2:
            q, k, v = net.Split(self.linear(x, self.width, 3 * self.width), axis=2, outputs=3)
        else:
            v, q, k = (self.linear(x, self.width, n) for n in (narrow, self.width, narrow))
        q, k, v = (net.Reshape(y, [0, 0, -1, self.size]) for y in (q, k, v))
        q, k = (self.norm(y, self.size) if self.has_head_norms else y for y in (q, k))
        q, k = (y if self.is_gpt2 else self.turn(y) for y in (q, k))
        q, k, v = (net.Transpose(y, perm=[0, 2, 1, 3]) for y in (q, k, v))
        presents += [net.Concat(past, y, axis=2) for past, y in zip(pasts, (k, v), strict=True)]
        k, v = (
            net.Gather(y, np.arange(self.heads) * self.shared // self.heads, axis=1) for y in presents[-2:]
        )
        places = net.Sub(net.CumSum(self.mask, 1), 1)
        sees = self.sees(net.Unsqueeze(self.positions, [1, 3]), net.Unsqueeze(places, [1, 2]))
        mixed = net.MatMul(net.Softmax(net.Where(sees, self.scores(q, k), -np.inf)), v)
        return self.linear(
            net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1]), *[self.width] * 2
        )

    def activation(self, x):
        net = self.net
        if not self.is_gpt2:
            return net.Mul(x, net.Sigmoid(x))
        inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
        return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))

    def perceptron(self, x):
        up = None if self.is_gpt2 else self.linear(x, self.width, self.hidden)
        hidden = self.activation(self.linear(x, self.width, self.hidden))
        return self.linear(self.net.Mul(up, hidden) if up else hidden, self.hidden, self.width)
