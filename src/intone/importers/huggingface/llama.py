"""A decoder of the Llama family, from its configuration and its tensors."""

import numpy as np

from intone.graph.decoder import Attention, Decoder, Linear, Norm, Perceptron
from intone.importers.huggingface.config import ACTIVATIONS, Llama
from intone.importers.huggingface.weights import Weights, pieces

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


def assemble(config: Llama, weights: Weights) -> Decoder:
    # A tied pair may be stored under either name. Where both are stored and differ, transformers uses both.
    names = [x for x in (_EMBEDDING, _HEAD) if x in weights or not config.tie_word_embeddings] or [_EMBEDDING]
    tables = [weights.take(name, config.vocab_size, config.hidden_size) for name in names]
    if all(map(np.array_equal, pieces(tables[0]), pieces(tables[-1]))):
        del tables[1:]
    blocks = [block for layer in config.layers for block in _layer(config, weights, layer)]
    norm = Norm(weights.take("model.norm.weight", config.hidden_size), config.rms_norm_eps)
    weights.check_all_taken()
    return Decoder(tables[0], blocks, norm, Linear(tables[-1]), config.max_position_embeddings)


def _layer(config: Llama, weights: Weights, layer: int) -> tuple[Attention, Perceptron]:
    def linear(name: str, outputs: int, inputs: int) -> Linear:
        weight = weights.take(f"model.layers.{layer}.{name}.weight", outputs, inputs)
        bias = weights.take(f"model.layers.{layer}.{name}.bias", outputs) if config.has_bias(name) else None
        return Linear(weight, bias)

    def norm(name: str, channels: int) -> Norm:
        return Norm(weights.take(f"model.layers.{layer}.{name}.weight", channels), config.rms_norm_eps)

    width, hidden, size = config.hidden_size, config.intermediate_size, config.head_size
    rope = config.rope_parameters if config.rotates(layer) else None
    attention = Attention(
        norm("input_layernorm", width),
        linear("self_attn.q_proj", config.num_attention_heads * size, width),
        linear("self_attn.k_proj", config.key_heads * size, width),
        linear("self_attn.v_proj", config.key_heads * size, width),
        linear("self_attn.o_proj", width, config.num_attention_heads * size),
        head_size=size,
        scale=size**-0.5 * (rope.gain() ** 2 if rope else 1),
        frequencies=rope.frequencies(size) if rope else None,
        query_norm=norm("self_attn.q_norm", size) if config.has_head_norms else None,
        key_norm=norm("self_attn.k_norm", size) if config.has_head_norms else None,
        window=config.window(layer),
    )
    return attention, Perceptron(
        norm("post_attention_layernorm", width),
        linear("mlp.gate_proj", hidden, width),
        linear("mlp.up_proj", hidden, width),
        linear("mlp.down_proj", width, hidden),
        ACTIVATIONS[config.hidden_act],
    )
