"""The manual: its examples run, its links lead somewhere, and its generated pages are current."""

import importlib.util
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from intone.importers.onnx.node import IMPORTERS
from intone.ir import Program, Value, interpret, ops

from support.commands import cli
from support.machines import need, run
from support.manual import PAGES, ROOT, blocks, commands, prose, transcript, variables, write_stand_ins
from support.programs import variable

# These set the project up, or are this very run.
NOT_RUN = ("pip install", "make lint", "make test", "make demo", ".ci/run")
# The first three have tests of their own, and the figures of the last need large models.
APART = ("tutorial", "CONTRIBUTING", "microcontrollers", "performance")
TOOLS = {"make": "make", "cc": "gcc"}  # with the packages that have them
FIGURE = r"-?\d+(?:\.\d+)?"


def follow(capsys, examples, names):
    """Run them in order in the current folder, as a reader would."""
    for language, text in examples:
        if language == "python":
            exec(text, names)
        elif language == "toml":
            Path("example.toml").write_text(text)
            cli(capsys, "quantize", "model.onnx", "--data", "photos", "--config", "example.toml")
        elif language in ("sh", "console"):
            for line in commands(language, text):
                if not line.startswith(NOT_RUN):
                    shell(capsys, line)


def shell(capsys, line):
    program, *words = shlex.split(line, comments=True)
    if program in TOOLS:
        need(program, TOOLS[program])
    return cli(capsys, *words) if program == "intone" else run(need("sh", "dash"), "-c", line)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    write_stand_ins(folder := tmp_path_factory.mktemp("manual"))
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in APART and any(language for language, _ in blocks(page))]
)
@pytest.mark.usefixtures("brief_timing")
def test_the_examples_run(page, stand_ins, tmp_path, monkeypatch, capsys):
    if any("model.tflite" in text for _, text in blocks(page)):
        pytest.importorskip("tflite_micro")
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))
    follow(capsys, blocks(page), variables())


def test_a_tflite_file_becomes_firmware(tmp_path, monkeypatch, capsys):
    pytest.importorskip("tflite_micro")
    from support.keywords import write_keyword_spotter

    need("cmake", "cmake")
    need("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    need("qemu-system-arm", "qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    write_keyword_spotter(tmp_path / "wake.tflite")
    for name in ("examples", "scripts"):
        Path(name).symlink_to(ROOT / name)
    lines = [x for kind, text in blocks("microcontrollers") if kind == "sh" for x in commands(kind, text)]
    printed = "".join(shell(capsys, line) for line in lines)
    assert "the self-test passed\nthe class is " in printed
    assert len(re.findall(r"^wake.tflite +cortex-m.* TFLite Micro$", printed, re.M)) == 2


def in_a_fresh_process(language, text):
    if language == "python":
        return run(sys.executable, "-c", text)
    program, *words = shlex.split(text)
    if program in TOOLS:
        need(program, TOOLS[program])
    return (
        run(sys.executable, "-m", "intone", *words)
        if program == "intone"
        else run(need("sh", "dash"), "-c", text)
    )


def words_and_figures(lines):
    text = " ".join(" ".join(lines).replace(",", "").replace("[ ", "[").split())
    return re.sub(FIGURE, "#", text), [float(figure) for figure in re.findall(FIGURE, text)]


@pytest.mark.parametrize("trains", [False, True], ids=["the bundled model", "PyTorch"])
def test_each_step_of_the_tutorial_runs_alone_and_prints_what_it_shows(trains, tmp_path, monkeypatch):
    if (
        trains
        and not (os.environ.get("CI") and sys.platform == "linux")
        and not importlib.util.find_spec("torch")
    ):
        pytest.skip("needs PyTorch, which intone does not depend on (pip install torch)")
    monkeypatch.chdir(tmp_path)
    outputs = []
    for language, text, shown in transcript("tutorial"):
        if language == "c":
            Path("main.c").write_text(text)
        elif trains or "import torch" not in text:
            printed = in_a_fresh_process(language, text).splitlines()
            if shown:
                outputs.append(printed)
                count = shown.index("...") if "..." in shown else None
                (words, figures), expected = (words_and_figures(lines[:count]) for lines in (printed, shown))
                assert words == expected[0]
                # Quantizing is float work, so its figures differ a little from one machine to the next.
                assert trains or figures == pytest.approx(expected[1], rel=0.05)
    assert Path("digits.onnx.data").exists() == trains

    (from_python,) = (lines for lines in outputs if lines[0].startswith("["))
    digits, scores = np.loadtxt(outputs[-1], np.int64).T
    assert [*digits, *scores] == words_and_figures(from_python)[1]
    np.testing.assert_array_equal(digits, np.load("test.npz")["labels"][:4])


def test_the_importer_and_the_pass_of_contributing_work(net, capsys, monkeypatch):
    monkeypatch.setitem(IMPORTERS, ("", "Tan"), None)  # so that it is taken out again
    follow(capsys, blocks("CONTRIBUTING"), names := {})
    x = np.array([[-3, -0.9, 0, 0.9, 2]], np.float32)
    y = net.Tan(net.input(x.shape))
    assert net.sqnr(net.quantize(y, samples=[{"x": x}])) > 60

    codes = variable("x", [2])
    floors = {str(least): Value(ops.Max(), codes, ops.constant(least)) for least in (0, 1)}
    program = names["drop_idle_floors"](Program.computing(floors, []))
    assert [y.op.name for y in program.outputs.values()] == ["input", "max"]
    np.testing.assert_equal(interpret(program, {"x": np.array([0, 9])}), {"0": [0, 9], "1": [1, 9]})


@pytest.mark.parametrize("script", ["operator_docs.py", "reference_docs.py", "peers_picture.py"])
def test_a_generated_page_is_current(script):
    names = runpy.run_path(str(ROOT / "scripts" / script))
    assert names["PAGE"].read_text("utf-8") == names["page"](), f"run python scripts/{script}"


def test_the_picture_reads_each_kind_of_cell():
    names = runpy.run_path(str(ROOT / "scripts" / "peers_picture.py"))
    table = f"""{names["HEADER"]} ms, 2 threads | ratio |
|---|---|---|---|---|---|---|---|
| A | 26.1, 97.8 | **30.5, 99.0** | 15.5, 95.4 | 7.46 | **0.97** | 4.43 | 1.34 |
| B, 64 tokens | 37.2 | 2.4 | fails | 0.0275 | 4.24 | 0.025 | 4.89 |
| *models that came quantized* | | | | | | | |
| C | exact | exact | exact | 0.0835 | 21.1 | 0.0528 | 19.2 |
"""
    assert list(names["rows"](table)) == [
        ("A", {"intone": 26.1, "ONNX Runtime": 30.5, "OpenVINO": 15.5}, 0.97),
        ("B, 64 tokens", {"intone": 37.2, "ONNX Runtime": 2.4}, 4.24),
    ]


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", prose(path), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(path):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(path)) if "://" not in link]


def test_every_link_leads_somewhere():
    def is_broken(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    broken = [(page.name, link) for page in PAGES.values() for link in links(page) if is_broken(page, link)]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in links(PAGES["README"])}
    assert set(PAGES.values()) - linked == {PAGES["README"]}


def test_every_flag_beside_a_command_is_one_of_its_own():
    sections = re.findall(
        r"^### intone (\w+)\n(.*?)(?=^#)", PAGES["reference"].read_text("utf-8"), re.M | re.S
    )
    flags = {name: {"--help", *re.findall(r"--[a-z-]+", text)} for name, text in sections}
    spans = re.compile(rf"(?:`|\bintone )({'|'.join(flags)}) ([^`\n]*)")
    named = [
        (page.name, command, flag)
        for page in PAGES.values()
        for command, rest in spans.findall(page.read_text("utf-8").replace("\\\n", " "))
        for flag in re.findall(r"--[a-z][a-z-]*", rest)
    ]
    assert len(named) > 50
    assert [(page, command, flag) for page, command, flag in named if flag not in flags[command]] == []
