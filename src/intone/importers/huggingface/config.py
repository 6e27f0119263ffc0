"""config.json of the Llama family, with the meaning and the defaults that transformers gives it.

Each key is read, or is known to change no logit, or is refused.
"""

import json
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from intone.errors import IntoneError
from intone.graph.decoder import Activation
from intone.importers.huggingface import folder, rope

Count = Annotated[int, Meta(gt=0, lt=1 << 31)]
LayerTypes = list[Literal["full_attention", "sliding_attention"]]
T = TypeVar("T")

ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_HARMLESS = re.compile(
    r"""
    _.* | .*_version | .*_token_ids? | .*dropout | .*_pdrop | unsloth_.* | output_.* | .*_tp | .*_plan
    | name_or_path | model_name | (torch_)?dtype | initializer_range | use_cache | gradient_checkpointing
    | attn_implementation | use_flash_att(n|ention|ention_2) | is_llama_config | transformers\.js_config
    | tokenizer_class | id2label | label2id | num_labels | problem_type | finetuning_task | prefix
    | return_dict | torchscript | use_bfloat16 | tf_legacy_loss | chunk_size_feed_forward | is_decoder
    | tie_encoder_decoder | max_seq(uence)?_len(gth)? | model_max_length | seq_length | task_specific_params
    # Settings for sampling, which old versions kept here.
    | (max|min)_(length|new_tokens) | do_sample | temperature | top_[kp] | typical_p | num_beam(s|_groups)
    | .*_penalty | .*no_repeat_ngram_size | early_stopping | num_return_sequences | bad_words_ids
    | .*suppress_tokens | remove_invalid_values | return_dict_in_generate | cache_implementation
    """,
    re.VERBOSE,
)
_NEUTRAL = {"partial_rotary_factor": 1, "is_causal": True}  # of other keys: null, false or empty
_ADVICE = {
    "quantization_config": "Give the model as it was before it was quantized.",
    "auto_map": "It names code of the model's own, which is never run. Remove it if the model needs none.",
}


class Llama(Struct, kw_only=True):
    default_theta: ClassVar[float] = 10_000
    has_head_norms: ClassVar[bool] = False
    unused: ClassVar[tuple[str, ...]] = ()  # keys that published models of the family carry, to no effect

    vocab_size: Count = 32000
    hidden_size: Count = 4096
    intermediate_size: Count = 11008
    num_hidden_layers: Annotated[int, Meta(gt=0, le=10_000)] = 32
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: str = "silu"
    max_position_embeddings: Count = 2048
    rms_norm_eps: Annotated[float, Meta(ge=0, lt=1e30)] = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    layer_types: LayerTypes | None = None
    rope_parameters: rope.Rope

    def __post_init__(self) -> None:
        if self.num_attention_heads % self.key_heads:
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if self.head_size % 2 or not self.head_size:
            raise ValueError(f"rotary positions need heads of an even size, and not {self.head_size}")
        windows = ["sliding_attention" if self.window(i) else "full_attention" for i in self.layers]
        if self.layer_types not in (None, windows):
            raise ValueError("layer_types does not fit the number of layers or the sliding window")

    @property
    def layers(self) -> range:
        return range(self.num_hidden_layers)

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    def has_bias(self, projection: str) -> bool:
        return self.mlp_bias if projection.startswith("mlp") else self.attention_bias

    def window(self, layer: int) -> int | None:
        return None

    def rotates(self, layer: int) -> bool:
        return True

    def _slides(self, layer: int, by_default: bool) -> bool:
        return (
            self.layer_types[layer : layer + 1] == ["sliding_attention"] if self.layer_types else by_default
        )


class Mistral(Llama, kw_only=True):
    intermediate_size: Count = 14336
    num_key_value_heads: Count | None = 8
    max_position_embeddings: Count = 131072
    sliding_window: Count | None = 4096

    def window(self, layer: int) -> int | None:
        return self.sliding_window if self._slides(layer, True) else None


class _Qwen(Llama, kw_only=True):
    vocab_size: Count = 151936
    intermediate_size: Count = 22016
    num_key_value_heads: Count | None = 32
    max_position_embeddings: Count = 32768
    use_sliding_window: bool = False
    sliding_window: Count | None = 4096
    max_window_layers: int = 28

    def window(self, layer: int) -> int | None:
        slides = self.use_sliding_window and self._slides(layer, layer >= self.max_window_layers)
        return self.sliding_window if slides else None


class Qwen2(_Qwen, kw_only=True):
    unused = ("attention_bias",)

    def has_bias(self, projection: str) -> bool:
        return projection in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")


class Qwen3(_Qwen, kw_only=True):
    has_head_norms = True

    head_dim: Count | None = 128


class SmolLM3(Llama, kw_only=True):
    default_theta = 2_000_000
    unused = ("max_window_layers",)

    vocab_size: Count = 128256
    hidden_size: Count = 2048
    num_hidden_layers: Annotated[int, Meta(gt=0, le=10_000)] = 36
    num_attention_heads: Count = 16
    num_key_value_heads: Count | None = 4
    max_position_embeddings: Count = 32768
    tie_word_embeddings: bool = True
    use_sliding_window: bool = False
    sliding_window: Count | None = None
    no_rope_layers: list[int] | None = None  # in spite of its name, 1 for a layer that rotates
    no_rope_layer_interval: Count = 4

    def __post_init__(self) -> None:
        if self.no_rope_layers is not None and len(self.no_rope_layers) < self.num_hidden_layers:
            raise ValueError("no_rope_layers must have an entry for each layer")
        super().__post_init__()

    def window(self, layer: int) -> int | None:
        slides = self.use_sliding_window and self._slides(layer, not self.rotates(layer))
        return self.sliding_window if slides else None

    def rotates(self, layer: int) -> bool:
        return bool(
            self.no_rope_layers[layer] if self.no_rope_layers else (layer + 1) % self.no_rope_layer_interval
        )


FAMILIES: dict[str, type[Llama]] = {x.__name__.lower(): x for x in (Llama, Mistral, Qwen2, Qwen3, SmolLM3)}


def read_config(path: Path) -> Llama:
    settings = folder.read_json(path, dict[str, Any])
    advice = "Export another to ONNX, with past keys and values, and give that file."
    family = _chosen(path, "model_type", settings.pop("model_type", None), FAMILIES, advice)
    architectures = settings.pop("architectures", None)
    if architectures and str(architectures).lower() != str([f"{family.__name__}ForCausalLM"]).lower():
        raise _unsupported(path, "architectures", architectures, advice)
    _chosen(path, "hidden_act", settings.get("hidden_act", "silu"), ACTIVATIONS)
    settings["rope_parameters"] = _rope_parameters(path, settings, family)
    _check_keys(path, settings, (*family.__struct_fields__, *family.unused))
    try:
        return msgspec.convert(settings, family)
    except msgspec.ValidationError as error:
        raise folder.malformed(path, error) from None


class _Context(Struct):
    max_position_embeddings: Count | None = None


def read_longest(path: Path) -> int | None:
    """The context that a configuration of any family names, if there is one."""
    return folder.read_json(path, _Context).max_position_embeddings if path.exists() else None


def _rope_parameters(path: Path, settings: dict[str, Any], family: type[Llama]) -> dict[str, Any]:
    """In the new spelling. The keys of the old one are taken out of the settings."""
    given = settings.pop("rope_scaling", None) or settings.get("rope_parameters") or {}
    if not isinstance(given, dict):
        raise folder.malformed(path, "rope_scaling and rope_parameters must be objects")
    original = "original_max_position_embeddings"
    longest = next(x for x in msgspec.structs.fields(family) if x.name == "max_position_embeddings")
    parameters = {
        "rope_type": given.pop("type", "default"),
        "rope_theta": settings.pop("rope_theta", family.default_theta),
        original: settings.get(longest.name, longest.default),
        **{key: value for key, value in given.items() if value is not None},
    }
    parameters[original] = settings.pop(original, parameters[original])
    known = _chosen(path, "rope_type", parameters["rope_type"], rope.KINDS).__struct_fields__
    _check_keys(path, parameters, ("rope_type", *known))
    return parameters


def _check_keys(path: Path, settings: dict[str, Any], known: tuple[str, ...]) -> None:
    for key, value in settings.items():
        is_neutral = value == _NEUTRAL[key] if key in _NEUTRAL else value is False or value in ([], {})
        if not (key in known or value is None or is_neutral or _HARMLESS.fullmatch(key)):
            advice = _ADVICE.get(key, "If it does not change the model's results, remove it.")
            raise _unsupported(path, key, value, advice)


def _chosen(path: Path, key: str, value: object, choices: dict[str, T], advice: str = "") -> T:
    if not isinstance(value, str) or value not in choices:
        raise _unsupported(path, key, value, f"It reads {', '.join(choices)}. {advice}".strip())
    return choices[value]


def _unsupported(path: Path, key: str, value: object, advice: str) -> IntoneError:
    setting = json.dumps({key: value})[1:-1]
    shown = setting if len(setting) <= 100 else f"{setting[:100]}..."
    return IntoneError(f"{path} has {shown}, which intone does not support. {advice}")
