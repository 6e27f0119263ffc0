"""The files of a Hugging Face folder: whole, in pieces, damaged and missing."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from intone import IntoneError
from intone.importers.decoders import files_of_decoder, is_decoder, read_decoder

from support.language import BEGIN, CHAT_TEMPLATE, END, write_folder
from support.machines import link

NORM, EMBEDDING, HEAD = "model.norm.weight", "model.embed_tokens.weight", "lm_head.weight"
INDEX = "model.safetensors.index.json"


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model")


def edit(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def edit_tensors(folder, changes):
    tensors = load_file(folder / "model.safetensors") | changes
    save_file({name: x for name, x in tensors.items() if x is not None}, folder / "model.safetensors")


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: x for name, x in tensors.items() if places[name] == file}, folder / file)
    edit(folder / INDEX, weight_map=places)


def logits(path):
    decoder = read_decoder(path).decoder
    return decoder.head(decoder(np.arange(9)))


def refusal(path):
    assert is_decoder(path)
    files_of_decoder(path)
    with pytest.raises(IntoneError) as caught:
        read_decoder(path)
    return str(caught.value)


def test_weights_in_several_files(folder):
    whole = logits(folder)
    shard(folder)
    for path in folder, folder / "config.json", folder / INDEX, folder / "part-1.safetensors":
        assert is_decoder(path) and np.array_equal(logits(path), whole)
        assert set(files_of_decoder(path)) == set(read_decoder(path).files) == set(folder.iterdir())
    (folder / "part-2.safetensors").unlink()
    assert "part-2.safetensors is missing" in refusal(folder)
    edit(folder / INDEX, weight_map={NORM: "../other.safetensors"})
    assert "not in the model's folder" in refusal(folder)


def test_a_head_is_tied_where_it_equals_the_embedding(folder):
    apart = logits(folder)
    edit(folder / "config.json", tie_word_embeddings=True)
    assert np.array_equal(logits(folder), apart)
    edit_tensors(folder, {HEAD: load_file(folder / "model.safetensors")[EMBEDDING]})
    decoder = read_decoder(folder).decoder
    assert decoder.head.weight is decoder.embedding


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"model_type": "gemma2"}, '"model_type": "gemma2"'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}, "mrope_section"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor"),
        ({"rope_scaling": [1]}, "must be objects"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 9}, "sliding_window"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"quantization_config": {"bits": 4}}, "before it was quantized"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "never run"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ({"layer_types": ["full_attention"]}, "layer_types does not fit"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_key_value_heads": 3}, "a multiple of"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 1}, 'no use for the tensor "model.layers.1.'),
        ({"attention_bias": True}, 'lack "model.layers.0.self_attn.q_proj.bias"'),
        ({"intermediate_size": 100}, "has the shape [160, 64], and not [100, 64]"),
        ({"vocab_size": 200}, "has 300 tokens"),
    ],
)
def test_settings_are_refused_by_name(folder, settings, words):
    edit(folder / "config.json", **settings)
    assert words in refusal(folder)


@pytest.mark.parametrize(
    "changes, words",
    [
        ({HEAD: None}, f'lack "{HEAD}"'),
        ({"model.norm.bias": np.ones(64, np.float32)}, 'no use for the tensor "model.norm.bias"'),
        ({NORM: np.ones(64, np.int8)}, f'"{NORM}" as I8'),
        ({NORM: np.full(64, np.nan, np.float16)}, f'NaN or infinity in "{NORM}"'),
    ],
)
def test_tensors_are_refused_by_name(folder, changes, words):
    edit_tensors(folder, changes)
    assert words in refusal(folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_damaged_and_missing_files(folder, name):
    data = (path := folder / name).read_bytes()
    for damaged in b"", data[:-9], b"\xff" * 99, b"[]", b'{"a":' + b"[" * 100_000:
        path.write_bytes(damaged)
        assert refusal(folder).startswith(str(path))
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(folder)
    path.unlink()
    assert f"{path} is missing" in refusal(folder)


@pytest.mark.parametrize(
    "name, words", [("pytorch_model.bin", "pickle"), ("model.gguf", "GGUF"), ("adapter_config.json", "LoRA")]
)
def test_other_formats(folder, name, words):
    (folder / "model.safetensors").rename(folder / name)
    assert words in refusal(folder)


def test_end_tokens_come_from_every_file(folder):
    edit(folder / "config.json", eos_token_id=7)
    edit(folder / "generation_config.json", eos_token_id=[5, -1, 7])
    edit(folder / "tokenizer_config.json", eos_token={"content": END}, add_bos_token=True)
    language = read_decoder(folder).language
    assert language.end_tokens == (2, 5, 7)
    assert language.special_tokens == {"bos_token": BEGIN, "eos_token": END}
    assert language.tokenizer == (folder / "tokenizer.json").read_text()


def test_chat_templates(folder):
    def template():
        return read_decoder(folder).language.chat_template

    assert template() == CHAT_TEMPLATE
    named = [{"name": "tools", "template": "t"}, {"name": "default", "template": "d"}]
    edit(folder / "tokenizer_config.json", chat_template=named)
    assert template() == "d"
    (folder / "tokenizer_config.json").unlink()
    assert template() is None
    (own := folder / "chat_template.jinja").write_text("é", "utf-8")
    assert template() == "é"
    link(own, own.rename(folder.parent / "private"))
    assert "links outside" in refusal(folder)
