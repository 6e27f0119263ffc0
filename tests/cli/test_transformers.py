"""The commands on models with open dimensions and masks."""

import sys
from pathlib import Path

import numpy as np
import pytest

import intone
from intone.runtime import Session
from intone.runtime.processor import pick_target

from support.commands import call, command_line
from support.networks import Net
from support.transformers import WIDTH, WORDS, encoder, padded, sentences

LENGTHS = [3, 5, 9, 12, 7, 4, 7, 8, 6]


def save(folder, samples):
    folder.mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index}.npz", **sample)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    net = Net(folder / "m.onnx")
    net.save(encoder(net))
    save(folder / "plain", sentences(LENGTHS))
    save(folder / "padded", [padded(sentence, 14) for sentence in sentences(LENGTHS)])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        flags = ("--shapes", "ids=batch,tokens<=14", "--pooling", "mean", "--normalize")
        assert call("quantize", "m.onnx", "--data", "plain", *flags) == 0
    return folder


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    return command_line(capsys)


def test_run_saves_outputs_of_different_lengths(cli):
    cli("run m.intone plain -o out.npz")
    saved, session = np.load("out.npz"), Session(intone.load("m.intone"), backend="reference")
    assert saved["tokens.lengths"].tolist() == LENGTHS
    for index, (sentence, length) in enumerate(zip(sentences(LENGTHS), LENGTHS, strict=True)):
        (name, tokens), (_, embedding) = session.run(sentence).items()
        np.testing.assert_array_equal(saved[name][index, :length], tokens[0])
        np.testing.assert_array_equal(saved["sentence_embedding"][index], embedding[0])
        assert not saved[name][index, length:].any()


def test_run_names_the_sample_that_it_refuses(cli):
    np.savez("long.npz", **sentences([15])[0])
    np.savez("wrong.npz", **padded(sentences([2])[0], 3, WORDS))
    assert 'long.npz: input "ids" has the length 15' in cli("run m.intone long.npz", 2)
    assert 'wrong.npz: input "ids" has a value outside [0, 49]' in cli("run m.intone wrong.npz", 2)


def test_eval_measures_the_embedding_and_not_the_padding(cli):
    plain, filled = (
        cli(f"eval m.intone --against m.onnx --data {own} --json") for own in ("plain", "padded")
    )
    assert list(plain["sqnr"])[1] == "sentence_embedding"
    assert min(plain["sqnr"].values()) > 35
    assert filled["sqnr"] == pytest.approx(plain["sqnr"], abs=0.01)
    assert plain["agreement"] is None


@pytest.mark.usefixtures("brief_timing")
def test_bench_works_at_the_samples_length(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)  # it takes seconds to import
    result = cli("bench m.intone --against m.onnx --data plain --profile --threads 1 --json")
    assert result["lengths"] == {"tokens": 7}
    assert {"intone", "ONNX Runtime, float", "ONNX Runtime, dynamic int8"} <= result["milliseconds"].keys()
    widest = next(k for k in result["kernels"] if k["gmacs"] and k["shape"].endswith(f"7,{2 * WIDTH}]"))
    assert widest["gmacs"] * widest["milliseconds"] * 1e6 == pytest.approx(7 * 2 * WIDTH**2)
    assert "tokens=7" in cli("bench m.intone --threads 1")


def test_inspect_gives_the_cost_at_any_shapes(cli):
    model = intone.load("m.intone")
    for flags, shapes in (("", None), ("--shapes ids=3,5", {"ids": (3, 5)})):
        facts, cost = cli(f"inspect m.intone {flags} --json"), model.cost(shapes)
        assert (facts["operations"], facts["bytes"]) == (cost.operations, cost.bytes)
    text = cli("inspect m.intone --shapes ids=3,5 --shapes mask=3,5")
    assert f"3 samples  {cost.operations:,} operations" in text
    assert "tokens=5" in text
    assert "takes 1 to 14" in cli("inspect m.intone --shapes ids=1,15", 2)
    assert "cost of a .intone file" in cli("inspect m.onnx --shapes ids=1,5", 2)


def test_inspect_supports_a_model_with_few_positions(cli):
    assert cli("inspect m.onnx --json")["supported"]


def test_verify_notices_a_target_that_fails_only_on_short_inputs(cli, monkeypatch):
    run_integer = Session.run_integer

    def faulty(session, codes):
        results = run_integer(session, codes)
        is_hit = session.target and codes["ids"].shape[1] == 1
        return {name: x + bool(is_hit) for name, x in results.items()}

    monkeypatch.setattr("intone.analysis.verification.runnable_targets", lambda: [pick_target(None)])
    cli("verify m.intone")
    monkeypatch.setattr(Session, "run_integer", faulty)
    assert "DIFFERS" in cli("verify m.intone", 1)


def test_an_additive_mask_is_no_saturation_and_scores_for_tokens_are_no_classes(cli):
    net = Net(Path("additive.onnx"))
    net.save(net.Softmax(net.Add(net.input(["batch", "n"]), net.input(["batch", "n"], "mask"))))
    masks = [np.where(np.arange(n) < 3, 0, -np.inf)[None] for n in LENGTHS]
    save(Path("logits"), [{"x": net.normal(*mask.shape), "mask": mask} for mask in masks])
    for line in (
        "quantize additive.onnx --data logits",
        "run additive.intone logits",
        "eval additive.intone --against additive.onnx --data logits",
    ):
        text = cli(line)
        assert "warning" not in text
        assert "agreement" not in text
    assert not cli("run additive.intone logits --json")[0]["top"]
