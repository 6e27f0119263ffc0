"""Finding a spoiled layer: the report, the figures in an exported file, and restoring it."""

import json
import shlex

import numpy as np
import onnx
import pytest

import intone
from intone.cli import settings
from intone.evaluation.advice import advise
from intone.evaluation.diagnosis import diagnose

from support.commands import cli
from support.machines import need


@pytest.fixture(scope="module")
def reported(spoiled):
    page = spoiled.model.with_suffix(".html")
    return intone.report(intone.load(spoiled.model), spoiled.onnx, spoiled.data, page, probes=24), page


def pasted(advice, earlier):
    """The options of `quantize`, with these flags added."""
    words = shlex.split(advice.options)
    assert set(words[::2]) == {"--layers"}
    return {"layers": earlier["layers"] | settings.combined(None, {"layers": words[1::2]})["layers"]}


def test_the_spoiled_layer_comes_first_and_the_advice_repairs_it(spoiled, reported):
    report, _ = reported
    first = report.layers[0]
    assert (first.node, first.bits) == (spoiled.layer, {"input": 8, "weights": 2})
    assert first.shares["weights"] > 95
    assert first.output_sqnr == pytest.approx(report.fidelity.sqnr["scores"], abs=3)
    assert first.own_sqnr == pytest.approx(first.sqnr, abs=1)
    (advice,) = report.advice
    repaired = intone.quantize(spoiled.onnx, spoiled.data, **pasted(advice, spoiled.options))
    assert intone.evaluate(repaired, spoiled.onnx, spoiled.data).sqnr["scores"] > 30


def test_the_page_needs_nothing_and_shows_names_as_text(spoiled, reported):
    browser, (report, path), events = need("chromium", "chromium"), reported, []
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser).new_page()
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, events.append)
        page.goto(path.as_uri())
        assert [getattr(event, "url", event) for event in events] == [path.as_uri()]
        assert not page.locator("img, script").count()
        assert page.locator("#layers td").first.inner_text() == spoiled.layer
        assert page.locator("#advice pre").inner_text() == report.advice[0].options
        assert f"{report.fidelity.accuracy:.2f}%" in page.locator("#summary").inner_text()
        parts = {"#plot circle.own": 4, "#ranges figure": 4, "#sums tbody tr": 4, "#worst tbody tr": 10}
        assert {part: page.locator(part).count() for part in parts} == parts


def test_restoring_the_spoiled_layer_brings_the_accuracy_back_and_another_does_not(spoiled, capsys):
    found = json.loads(cli(capsys, "eval", *spoiled.arguments, "--restore", spoiled.layer, "--json"))
    program, restored = found["program"], found["simulated_restored"]
    assert program["accuracy"] < program["float_accuracy"] - 5
    assert found["simulated"]["sqnr"] == pytest.approx(program["sqnr"], abs=0.2)
    assert restored["accuracy"] > program["float_accuracy"] - 0.5
    assert restored["sqnr"]["scores"] > 35
    text = cli(capsys, "eval", *spoiled.arguments, "--restore", "Gem?")
    assert "in float: scores\n" in text and "This is a simulation" in text
    assert float(text.split(" dB")[2].split()[-1]) < program["sqnr"]["scores"] + 1
    assert 'Did you mean "conv3"?' in cli(capsys, "eval", *spoiled.arguments, "--restore", "conv33", status=2)


@pytest.mark.parametrize("to", ["onnx", "qdq"])
def test_an_exported_file_has_the_error_of_each_node(spoiled, to, tmp_path, capsys):
    cli(capsys, "export", *spoiled.arguments, "--probes", 4, "--to", to, "-o", tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx")
    nodes = [node for node in onnx.load(tmp_path / "out.onnx").graph.node if node.op_type.startswith("Conv")]
    figures = [{entry.key: entry.value for entry in node.metadata_props} for node in nodes]
    assert [float(own["intone.own_sqnr"]) < 15 for own in figures] == [False, True, False]
    assert [float(own["intone.sqnr"]) < 20 for own in figures] == [False, True, True]
    assert figures[0]["intone.metric"] == "SQNR in dB"


def test_clipping_and_the_worst_sample_are_found(net):
    y = net.MatMul(net.input([1, 100]), net.weights(100, 3), name="layer")
    model = net.quantize(y, inputs={"x": {"range": (-1, 1)}})
    x = net.rng.uniform(-1, 1, (20, 100))
    x[7, :60] = 3
    found = diagnose(model, net.path, x)
    assert found.inside.histograms[0].clipped == pytest.approx(60 / x.size, abs=0.002)
    assert found.worst[0].position == 7
    assert "is clipped" in advise(found)[0].reason
    (own,) = found.inside.sums
    weights, codes = model.program.constants[0].op.data.astype(int), model.encode({"x": x})["x"].astype(int)
    assert own.observed == ((codes @ weights).min(), (codes @ weights).max())


def test_what_is_refused_leaves_the_files_alone(spoiled, tmp_path, capsys):
    page = tmp_path / "report.html"
    page.write_text("earlier")
    np.savez(tmp_path / "none.npz", image=np.zeros((0, 1, 8, 8)))
    for words, message in (
        (("report", *spoiled.arguments, "-o", spoiled.onnx), "also reads it"),
        (("report", *spoiled.arguments, "-o", page, "--probes", 0), "1 or more"),
        (("report", *spoiled.arguments[:-1], tmp_path / "none.npz", "-o", page), "holds no samples"),
        (("export", *spoiled.arguments, "--to", "c", "-o", tmp_path), "Leave them out"),
        (("export", *spoiled.arguments[:3], "--to", "onnx", "-o", page), "Give both"),
    ):
        assert message in cli(capsys, *words, status=2)
    assert page.read_text() == "earlier"


def test_a_good_model_is_not_told_to_take_more_bits(net):
    model = net.quantize(net.MatMul(net.input([1, 8]), net.weights(8, 3)))
    found = diagnose(model, net.path, net.calibration)
    assert min(found.fidelity.sqnr.values()) > 35
    assert not [advice for advice in advise(found) if "more bits" in advice.reason]
