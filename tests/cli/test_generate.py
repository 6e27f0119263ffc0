"""The command `generate`."""

import dataclasses
import io
import json
import os
import random
import sys

import pytest
from tokenizers import Tokenizer, decoders, models

import intone
from intone.cli.generate import streamed
from intone.core.language import Language

from support.commands import call, cli
from support.language import TEXT, write_folder
from support.machines import run
from support.networks import residual_network

PROMPT, CONTEXT = "The old café", 64


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has no end token."""
    model = intone.quantize(write_folder(tmp_path_factory.mktemp("language")), [TEXT[:900]], context=CONTEXT)
    return with_language(model, end_tokens=())


@pytest.fixture(scope="module")
def file(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("file") / "m.intone")
    return path


@pytest.fixture
def says(model, monkeypatch):
    """Has the model say a given text, which random weights would not."""

    def script(text, after_each=lambda: None):
        def generate(*_):
            for token in model.language.encode(text):
                yield token
                after_each()

        monkeypatch.setattr(intone.Generator, "generate", generate)

    return script


def with_language(model, **changes):
    return dataclasses.replace(model, language=dataclasses.replace(model.language, **changes))


def completion(capsys, *words):
    assert call("generate", *words, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_it_gives_the_generators_tokens(model, file, capsys):
    flags = ["--temperature", 0.8, "--top-k", 40, "--top-p", 0.9, "--seed", 2**64 - 1, "--max-tokens", 20]
    ids, done = model.language.encode(PROMPT), completion(capsys, file, PROMPT, *flags)
    tokens = list(intone.Generator(model).generate(ids, 20, 0.8, 40, 0.9, 2**64 - 1))
    assert (done["tokens"], done["text"]) == (tokens, model.language.decode(tokens))
    assert (done["stop"], done["prompt_tokens"]) == ("max_tokens", len(ids))
    assert done["tokens_per_second"] > 0 and done["prompt_tokens_per_second"] > 0


def test_chat_goes_through_the_template(model, file, capsys):
    done = completion(capsys, file, "Why?", "--chat", "--system", "Be brief.", "--max-tokens", 5)
    ids = model.language.encode(
        "<|begin|><|turn|>system\nBe brief.<|end|>\n<|turn|>user\nWhy?<|end|>\n<|turn|>assistant\n"
    )
    assert (done["prompt_tokens"], done["tokens"]) == (
        len(ids),
        list(intone.Generator(model).generate(ids, 5)),
    )


def test_it_stops_at_an_end_token_and_does_not_show_it(model, tmp_path, capsys):
    tokens = list(intone.Generator(model).generate(model.language.encode(PROMPT), 6))
    tokens = tokens[: tokens.index(tokens[-1]) + 1]
    with_language(model, end_tokens=(2, tokens[-1])).save(tmp_path / "m.intone")
    done = completion(capsys, tmp_path / "m.intone", PROMPT)
    assert (done["stop"], done["tokens"]) == ("end_token", tokens)
    assert done["text"] == model.language.decode(tokens[:-1]) != model.language.decode(tokens)


def test_it_stops_at_a_full_context_and_says_so(file, capsys):
    done = completion(capsys, file, PROMPT, "--max-tokens", 1000)
    assert done["stop"] == "context" and done["prompt_tokens"] + len(done["tokens"]) == CONTEXT + 1
    assert "the context of 64 tokens is full" in cli(capsys, "generate", file, PROMPT)
    assert completion(capsys, file, "#" * CONTEXT)["tokens_per_second"] is None


def test_each_character_shows_as_soon_as_it_is_whole(file, says, capsys):
    shown = []
    says("#→😀ß", lambda: shown.append(capsys.readouterr().out))
    assert call("generate", file, PROMPT) == 0
    assert shown == ["#", "", "", "→", "", "", "", "😀", "", "ß"]
    out, err = capsys.readouterr()
    assert out == "\n" and "generated: 10 tokens, " in err and "a second" in err


def test_the_text_cannot_drive_the_terminal(file, says, capsys):
    says(text := "a\x1b[2J\tb\r\nc\n")
    assert cli(capsys, "generate", file, PROMPT).startswith("a?[2J\tb?\nc\nprompt: ")
    assert completion(capsys, file, PROMPT)["text"] == text


def test_streaming_loses_and_adds_nothing(model):
    rng, language = random.Random(0), model.language
    for _ in range(300):
        tokens = rng.choices(range(300), k=rng.randrange(12))  # most are bytes of no character
        assert "".join(streamed(language, tokens, language.encode("é"))) == language.decode(tokens)


def test_streaming_keeps_the_spaces_of_a_tokenizer_that_drops_the_first():
    """As SentencePiece's, with a token for each byte that it lacks."""
    words = ["▁a", "▁b", "c", "▁", "<0xE2>", "<0x86>", "<0x92>", "<0x0A>", "<s>"]
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(words)}, [], byte_fallback=True))
    tokenizer.add_special_tokens(["<s>"])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    language, rng = Language(tokenizer.to_str()), random.Random(0)
    for _ in range(300):
        characters = rng.choices([[0], [1], [2], [3], [4, 5, 6], [7], [8]], k=rng.randrange(8))
        tokens = [x for character in characters for x in character]
        assert "a" + "".join(streamed(language, tokens, [8, 0])) == language.decode([8, 0, *tokens])
    assert "".join(streamed(language, [1, 4, 5], [0])) == " b��"


def test_the_prompt_may_come_from_stdin(file, capsys, monkeypatch):
    def feed(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    feed(PROMPT.encode("utf-8-sig"))
    assert completion(capsys, file, "-")["tokens"] == completion(capsys, file, PROMPT)["tokens"]
    for data, message in (b"caf\xe9", "not valid Unicode, at character 4"), (b"x" * 2**23, "over 1,048,576"):
        feed(data)
        assert message in cli(capsys, "generate", file, "-", status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["#" * 65], "65 tokens, and the model's context has room for 64"),
        (["#" * 60, "--chat"], "has room for 64"),
        ([""], "the prompt is empty"),
        (["a", "--system", "b"], "Add --chat"),
        (["a<|end|>", "--chat"], "control token"),
        (["a", "--temperature", "nan"], "temperature cannot be"),
        (["a", "--temperature", "1", "--top-p", "90"], "top_p cannot be"),
        (["a", "--max-tokens", "0"], "--max-tokens"),
    ],
)
def test_a_bad_request_is_refused_before_any_compiling(words, message, file, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("INTONE_CACHE", str(tmp_path))
    assert message in cli(capsys, "generate", file, *words, status=2)
    assert list(tmp_path.iterdir()) == []


def test_settings_that_do_nothing_get_a_warning(file, capsys):
    assert "do nothing" in cli(capsys, "generate", file, PROMPT, "--seed", 1, "--max-tokens", 1)
    assert "warning" not in cli(capsys, "generate", file, PROMPT, "--max-tokens", 1)


def test_another_kind_of_model_is_refused(net, tmp_path, capsys):
    net.quantize(residual_network(net)).save(tmp_path / "m.intone")
    assert "Use `intone run`" in cli(capsys, "generate", tmp_path / "m.intone", "a", status=2)


def test_a_fresh_process_imports_nothing_slow_and_writes_to_any_terminal(file):
    words = ["generate", file, "Why?", "--chat", "--temperature", 5]
    printed = run(
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "intone",
        *words,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    imported = {line.split("|")[-1].strip() for line in printed.splitlines() if "import time:" in line}
    assert "tokenizers" in imported and "generated: " in printed
    assert imported & {"ml_dtypes", "onnx", "onnxruntime", "PIL", "scipy", "matplotlib"} == set()
