"""From a language model's folder to its tokens."""

import codecs
import dataclasses
import sys

import numpy as np
import pytest

import intone
from intone import Generator, IntoneError
from intone.graph.decoder import Attention, Decoder, Linear, Norm, Perceptron
from intone.lowering.decoder import lower_decoder
from intone.quantization.language.fidelity import measure
from intone.quantization.language.planner import Planner

from support.commands import command_line
from support.language import TEXT, VOCABULARY, write_folder
from support.networks import residual_network


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("language") / "tiny-1.5")
    (folder.parent / "text.txt").write_text(TEXT, "utf-8")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return intone.quantize(folder, folder.parent / "text.txt", context=200)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "dtype": "bfloat16"}),
        ("mistral", {"sliding_window": 37}),
        ("qwen2", {"hidden_size": 72, "intermediate_size": 100, "tie_word_embeddings": True}),
        ("qwen3", {"dtype": "float16"}),
        ("smollm3", {}),
    ],
)
def test_each_family_follows_its_original(family, config, tmp_path):
    folder = write_folder(tmp_path, family, **config)
    fidelity = intone.evaluate(intone.quantize(folder, [TEXT[:3000]]), folder, [TEXT[-1000:]])
    assert 0 < fidelity.divergence < 0.002 and fidelity.agreement > 90
    assert fidelity.perplexity == pytest.approx(fidelity.original_perplexity, rel=0.02)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "relu"])
def test_layer_norms_learned_positions_and_a_massive_channel(activation, model):
    """As in GPT-2. The first position has one channel a thousand times the others."""
    draw = np.random.default_rng(0).normal

    def linear(outputs, inputs):
        return Linear(draw(0, inputs**-0.5, (outputs, inputs)), draw(0, 0.3, outputs))

    def norm():
        return Norm(draw(1, 0.2, 48), 1e-5, draw(0, 0.2, 48), is_centred=True)

    attention = Attention(norm(), *(linear(48, 48) for _ in range(4)), 16, 0.25)
    perceptron = Perceptron(norm(), linear(96, 48), None, linear(48, 96), activation)
    table, positions = draw(0, 0.3, (VOCABULARY, 48)), draw(0, 0.3, (128, 48))
    positions[0, 7] = 300
    decoder = Decoder(table, [attention, perceptron], norm(), Linear(table), 128, positions)
    *windows, judged = np.reshape(model.language.encode(TEXT)[:1280], (10, 128))
    lowered = lower_decoder(Planner(decoder, windows, 8, True).plan(128), model.language)
    assert measure(Generator(lowered), decoder, [judged]).divergence < 0.001


def test_error_feedback_beats_the_nearest_codes_at_4_bits(folder):
    models = [intone.quantize(folder, [TEXT[:-1000]], weight_bits=4, rounding=x) for x in ("gptq", "nearest")]
    ours, nearest = (intone.evaluate(x, folder, [TEXT[-1000:]]).divergence for x in models)
    assert ours < 0.7 * nearest and ours < 0.06


def test_weights_stay_packed_and_tied_ones_are_saved_once(tmp_path):
    folder = write_folder(tmp_path / "m", vocab_size=4096, hidden_size=128, tie_word_embeddings=True)
    intone.quantize(folder, [TEXT[:500]], weight_bits=4, context=16).save(tmp_path / "m.intone")
    packed = 4096 * 128 + 2 * (3 * 128 * 128 + 3 * 128 * 160) / 2
    assert packed < intone.load(tmp_path / "m.intone").cost().constant_bytes < 1.1 * packed
    assert (tmp_path / "m.intone").stat().st_size < 1.2 * packed


def test_a_saved_model_gives_the_same_logits_in_any_pieces(model, tmp_path):
    model.save(tmp_path / "a")
    loaded, ids = intone.load(tmp_path / "a"), model.language.encode(TEXT)[:200]
    loaded.save(tmp_path / "b")
    assert (
        loaded.language == model.language and (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    )
    expected, generator = Generator(model, backend="reference").feed(ids), Generator(loaded, 2)
    np.testing.assert_array_equal(generator.feed(ids), expected)
    generator.reset()
    np.testing.assert_array_equal(np.vstack([generator.feed([x]) for x in ids]), expected)


def test_generating_follows_the_logits_and_stops(model):
    endless = dataclasses.replace(model, language=dataclasses.replace(model.language, end_tokens=()))
    generator, prompt = Generator(endless), model.language.encode(TEXT)[:150]
    tokens = list(generator.generate(prompt))
    assert len(tokens) == 51 and list(generator.generate(prompt, 5)) == tokens[:5]
    generator.reset()
    assert generator.feed(prompt + tokens[:-1])[149:].argmax(1).tolist() == tokens
    ending = dataclasses.replace(model, language=dataclasses.replace(model.language, end_tokens=(tokens[3],)))
    assert list(Generator(ending).generate(prompt)) == tokens[: tokens.index(tokens[3]) + 1]
    texts = [list(generator.generate(prompt, 20, 0.9, 40, 0.95, seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_refused_call_leaves_the_text_as_it_was(model):
    generator = Generator(model)
    generator.feed([5] * 199)
    for ids, message in [
        ([1, 2], "201 tokens.*room for 200"),
        ([VOCABULARY], "no token 300"),
        ([-1], "no token -1"),
        ("hello", "no list of token ids"),
        ([[1], [2, 3]], "no list"),
        ([0.5], "no list"),
    ]:
        with pytest.raises(IntoneError, match=message):
            generator.feed(ids)
    assert generator.feed([]).shape == (0, VOCABULARY) and generator.length == 199
    with pytest.raises(IntoneError, match="no tokens"):
        generator.generate([])


def test_two_texts_at_once_are_refused_and_not_mixed(model):
    generator = Generator(model)
    first, second = generator.generate([5, 6]), generator.generate([7])
    next(first), next(second)
    with pytest.raises(IntoneError, match="while it was generating"):
        next(first)


def test_a_text_file_as_people_save_it_gives_the_same_model(folder, tmp_path):
    text, made = TEXT[:600], set()
    for data in text.encode(), codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(), text.encode("utf-16"):
        (tmp_path / "text").write_bytes(data)
        intone.quantize(folder, tmp_path / "text").save(tmp_path / "m")
        made.add((tmp_path / "m").read_bytes())
    assert len(made) == 1


@pytest.mark.parametrize(
    ("calibration", "options", "message"),
    [
        (None, {}, "needs text"),
        ([np.zeros(3)], {}, "needs text"),
        ([""], {}, "is empty"),
        ("missing.txt", {}, "cannot read missing.txt"),
        (sys.executable, {}, "no text in UTF-8"),
        ([TEXT], {"weight_bits": 3}, "must be 4 or 8"),
        ([TEXT], {"activation_bits": 8}, "activation_bits is not for language models"),
        ([TEXT], {"context": 513}, "512 tokens at most"),
    ],
)
def test_what_does_not_apply_is_refused(calibration, options, message, folder):
    with pytest.raises(IntoneError, match=message):
        intone.quantize(folder, calibration, **options)


def test_the_commands(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder.parent)
    line, name = command_line(capsys), "tiny-1.5.intone"
    made = line("quantize tiny-1.5/ --data text.txt --weight-bits 4 --context 64 --json")
    assert made["context"] == 64 and made["output"].endswith(name) and made["bytes"] < made["float_bytes"] / 3
    measured = line(f"eval {name} --against tiny-1.5 --data text.txt --json")
    assert 0 < measured["divergence"] < 0.06 and measured["tokens"] > 2000
    assert "KL divergence" in line(f"eval {name} --against tiny-1.5 --data text.txt")
    assert "exactly the interpreter's" in line(f"verify {name}")
    assert "block_matmul" in line(f"inspect {name}") and "attention(" in line(f"inspect {name} --program")
    for refused in (
        f"run {name} text.txt",
        f"bench {name}",
        f"report {name} --against tiny-1.5 --data text.txt",
        f"eval {name} --against tiny-1.5 --data text.txt --saturate",
        "tune tiny-1.5 --data text.txt --max-drop 1",
    ):
        assert "language model" in line(refused, status=2)
    assert "also reads it" in line("quantize tiny-1.5 --data text.txt -o tiny-1.5/tokenizer.json", status=2)


def test_each_runner_refuses_the_other_kind(model, net):
    with pytest.raises(IntoneError, match="Generator"):
        intone.Session(model)
    with pytest.raises(IntoneError, match="no language model"):
        Generator(net.quantize(residual_network(net)))
    with pytest.raises(IntoneError, match="context is for language models"):
        intone.quantize(net.path, net.calibration, context=64)
