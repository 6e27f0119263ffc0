"""The manual: its examples run, its links lead somewhere, and its generated pages are current."""

import importlib.util
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from intone.importers.onnx.node import IMPORTERS
from intone.ir import Program, Value, interpret, ops

from support.commands import cli
from support.machines import need, run
from support.manual import PAGES, ROOT, blocks, commands, prose, variables, write_stand_ins
from support.programs import variable

# These set the project up, or are this very run.
NOT_RUN = ("pip install", "make lint", "make test", "make demo", ".ci/run")
# The first two have tests of their own, and the figures of the last need large models.
APART = ("tutorial", "CONTRIBUTING", "performance")
TOOLS = {"make": "make", "cc": "gcc"}  # with the packages that have them


def follow(capsys, examples, names):
    """Run them in order in the current folder, as a reader would. Gives what each step printed."""
    printed = []
    for language, text in examples:
        if language == "python":
            exec(text, names)
            printed.append(capsys.readouterr().out)
        elif language == "c":
            Path("main.c").write_text(text)
        elif language == "toml":
            Path("example.toml").write_text(text)
            cli(capsys, "quantize", "model.onnx", "--data", "photos", "--config", "example.toml")
        elif language in ("sh", "console"):
            printed += [
                shell(capsys, line) for line in commands(language, text) if not line.startswith(NOT_RUN)
            ]
    return printed


def shell(capsys, line):
    program, *words = shlex.split(line, comments=True)
    if program in TOOLS:
        need(program, TOOLS[program])
    return cli(capsys, *words) if program == "intone" else run("sh", "-c", line)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    write_stand_ins(folder := tmp_path_factory.mktemp("manual"))
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in APART and any(language for language, _ in blocks(page))]
)
@pytest.mark.usefixtures("brief_timing")
def test_the_examples_run(page, stand_ins, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))
    follow(capsys, blocks(page), variables())


@pytest.mark.parametrize("trains", [False, True], ids=["the bundled model", "PyTorch"])
def test_the_tutorial_ends_with_the_same_numbers_in_c(trains, tmp_path, monkeypatch, capsys):
    if trains and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch, which intone does not depend on (pip install torch)")
    monkeypatch.chdir(tmp_path)
    names, examples = {}, [own for own in blocks("tutorial") if trains or "import torch" not in own[1]]
    digits, scores = np.loadtxt(follow(capsys, examples, names)[-1].splitlines(), np.int64).T
    np.testing.assert_array_equal(scores, names["session"].run_integer(names["codes"])["scores"].max(1))
    assert (digits == names["labels"][350:360]).sum() >= 9
    assert Path("digits.onnx.data").exists() == trains


def test_the_reader_and_the_pass_of_contributing_work(net, capsys, monkeypatch):
    monkeypatch.setitem(IMPORTERS, ("", "Shrink"), None)  # so that it is taken out again
    follow(capsys, blocks("CONTRIBUTING"), names := {})
    x = np.array([[-3, -0.9, 0, 0.9, 2]], np.float32)
    y = net.Shrink(net.input(x.shape), lambd=1.0, bias=0.25)
    assert net.sqnr(net.quantize(y, samples=[{"x": x}])) > 60

    codes = variable("x", [2])
    floors = {str(least): Value(ops.Max(), codes, ops.constant(least)) for least in (0, 1)}
    program = names["drop_idle_floors"](Program.computing(floors, []))
    assert [y.op.name for y in program.outputs.values()] == ["input", "max"]
    np.testing.assert_equal(interpret(program, {"x": np.array([0, 9])}), {"0": [0, 9], "1": [1, 9]})


@pytest.mark.parametrize("script", ["operator_docs.py", "reference_docs.py"])
def test_a_generated_page_is_current(script):
    names = runpy.run_path(str(ROOT / "scripts" / script))
    assert names["PAGE"].read_text() == names["page"](), f"run python scripts/{script}"


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", prose(path), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(path):
    return [own for own in re.findall(r"\]\(([^)\s]+)\)", prose(path)) if "://" not in own]


def test_every_link_leads_somewhere():
    def is_broken(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [(page.name, own) for page in PAGES.values() for own in links(page) if is_broken(page, own)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in links(PAGES["README"])}
    assert set(PAGES.values()) - linked == {PAGES["README"]}


def test_every_flag_beside_a_command_is_one_of_its_own():
    sections = re.findall(r"^### intone (\w+)\n(.*?)(?=^#)", PAGES["reference"].read_text(), re.M | re.S)
    flags = {name: {"--help", *re.findall(r"--[a-z-]+", text)} for name, text in sections}
    spans = re.compile(rf"(?:`|\bintone )({'|'.join(flags)}) ([^`\n]*)")
    named = [
        (page.name, command, flag)
        for page in PAGES.values()
        for command, rest in spans.findall(page.read_text().replace("\\\n", " "))
        for flag in re.findall(r"--[a-z][a-z-]*", rest)
    ]
    assert len(named) > 50
    assert [own for own in named if own[2] not in flags[own[1]]] == []
