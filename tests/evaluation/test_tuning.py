import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import intone
from intone.cli import settings
from intone.evaluation import tuning
from intone.evaluation.restoring import restore

from support.commands import cli


def two_layers(net, outputs=4):
    x = net.Relu(net.MatMul(net.input([1, 16]), net.weights(16, 16), name="first"))
    return net.save(net.MatMul(x, net.weights(16, outputs), name="second")), net.normal(60, 16)


def test_it_widens_the_spoiled_layer_alone_and_its_config_repeats_that(spoiled, tmp_path, capsys):
    flag = f"{spoiled.layer}:weight_bits=2,granularity=tensor,rounding=nearest"
    words = "tune", spoiled.onnx, "--data", spoiled.data, "--layers", flag, "-o", tmp_path / "m.intone"
    found = json.loads(cli(capsys, *words, "--max-drop", 1, "--json"))
    assert found["widened"] == {spoiled.layer: {"weight_bits": 8}}
    assert found["held_back"]["of"] == "accuracy"
    assert found["held_back"]["samples"] == 240 - found["searched"]["samples"] == pytest.approx(80, abs=2)
    fidelity = intone.evaluate(intone.load(tmp_path / "m.intone"), spoiled.onnx, spoiled.data)
    assert fidelity.accuracy >= fidelity.float_accuracy - 1
    with np.load(spoiled.data) as digits:
        searched = digits["image"][list(map(tuning._is_searched, range(240)))]
    options = settings.combined(tmp_path / "m.tuned.toml", {})
    intone.quantize(spoiled.onnx, searched, **options).save(tmp_path / "again.intone")
    assert (tmp_path / "again.intone").read_bytes() == (tmp_path / "m.intone").read_bytes()


def test_a_budget_out_of_reach_ends_with_the_closest_mix(net, tmp_path, capsys):
    path, x = two_layers(net)
    np.save(tmp_path / "x.npy", x)
    text = cli(
        capsys, "tune", path, "--data", tmp_path / "x.npy", "--min-sqnr", 140, "--weight-bits", 16, status=1
    )
    assert "NOT met" in text and text.count("activation_bits=16") == 2
    assert net.sqnr(intone.load(path.with_suffix(".intone")), [{"x": x[:1].astype("f4")}]) > 60


def test_the_samples_held_back_decide_too_and_workers_change_nothing(net, tmp_path):
    """The metric is the user's own, and is hard on those samples alone."""
    path, x = two_layers(net)
    (name,) = net.run({"x": x[:1].astype("f4")})
    wanted = np.concatenate([net.run({"x": row[None].astype("f4")})[name] for row in x])

    def metric(outputs, positions):
        errors = np.concatenate([own[name] for own in outputs]) - wanted[positions]
        return -np.abs(errors).mean() * (not tuning._is_searched(positions[0]))

    options = {
        "max_drop": 0.03,
        "metric": metric,
        "weight_bits": np.int64(4),
        "inputs": {"x": {"dtype": np.int16}},
    }
    alone = intone.tune(path, iter(x), **options)
    assert alone.met and alone.searched.drop == 0 < alone.held_back.drop <= 0.03
    assert alone.widened == {"first": {"weight_bits": 8}, "second": {"weight_bits": 8}}
    alone.save_config(tmp_path / "tuned.toml")
    assert settings.combined(tmp_path / "tuned.toml", {})["inputs"] == {"x": {"dtype": "int16"}}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        spread = intone.tune(path, x, executor=pool, **options)
        reports = [
            intone.report(alone.model, path, x, tmp_path / f"{bool(e)}.html", executor=e)
            for e in (None, pool)
        ]
        restored = [restore(alone.model, path, iter(x), ["first"], executor=e) for e in (None, pool)]
    assert restored[0] == restored[1]
    assert repr(spread) == repr(alone)
    assert reports[0] == reports[1]
    assert (tmp_path / "True.html").read_bytes() == (tmp_path / "False.html").read_bytes()


def test_with_a_tail_the_budget_holds_for_its_outputs(net, tmp_path):
    """The tail gives 1 for all, whatever the body loses."""
    body = net.MatMul(net.input([1, 16]), net.weights(16, 4))
    path, tail = net.save(net.Sign(net.Add(body, 99.0))), tmp_path / "tail.onnx"
    tuned = intone.tune(path, net.normal(30, 16), min_sqnr=100, weight_bits=4, cut=[body], tail=tail)
    assert tuned.met and not tuned.widened and tail.exists()


@pytest.mark.parametrize(
    ("outputs", "count", "budget", "message"),
    [
        (4, 60, {}, "needs a budget"),
        (4, 60, {"max_drop": float("nan")}, "must be a number"),
        (4, 60, {"min_sqnr": 20, "metric": len}, "needs max_drop"),
        (4, 60, {"max_drop": 1, "metric": lambda outputs, positions: outputs}, "one finite number"),
        (4, 1, {"max_drop": 1}, "too few"),
        (1, 60, {"max_drop": 1}, "no list of scores"),
    ],
)
def test_a_budget_that_cannot_be_judged_is_refused(net, outputs, count, budget, message):
    path, x = two_layers(net, outputs)
    with pytest.raises(intone.IntoneError, match=message):
        intone.tune(path, x[:count], **budget)
