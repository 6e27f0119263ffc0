"""What a terminal sees first, judged by the modules that it had to wait for."""

import json
import subprocess
import sys

import numpy as np
import pytest

import intone
from intone.cli.commands import TARGET_NAMES
from intone.codegen import EXPORT_TARGETS

from support.commands import cli

# Both streams go to one screen, which notes the packages that were imported before each piece of text.
WATCHED = """
import io, json, sys

before, pieces, is_terminal = set(sys.modules), [], sys.argv.pop(1) == "terminal"

class Screen(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return is_terminal

    def write(self, text):
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        if super().write(text):
            pieces.append((text, sorted(packages - sys.stdlib_module_names)))

sys.stdout = sys.stderr = Screen()
try:
    from intone.cli import main
    main()
finally:
    json.dump(pieces, sys.__stdout__)
"""
LARGE = {"jinja2", "numpy", "onnx", "onnxruntime", "PIL", "rich", "tokenizers"}


def watched(*words, on="terminal"):
    ended = subprocess.run([sys.executable, "-c", WATCHED, on, *map(str, words)], capture_output=True)
    return json.loads(ended.stdout)


def text_of(pieces):
    return "".join(text for text, _ in pieces)


def screen(pieces):
    """The lines that stay, where a return writes over a line."""
    lines = []
    for line in text_of(pieces).split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


@pytest.mark.parametrize("line", ["--help", "--version", "quantize --help", "export m --to rust", "eval"])
def test_help_and_errors_of_usage_wait_for_no_large_library(line):
    pieces = watched(*line.split())
    assert pieces[0] == ["Starting...", ["intone"]]
    assert not LARGE.intersection(pieces[-1][1])
    assert screen(pieces).startswith(("Usage: intone", "intone 0"))


def test_a_status_stands_while_it_loads_and_compiles_and_leaves_no_trace(net, tmp_path, monkeypatch):
    monkeypatch.setenv("INTONE_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    net.quantize(net.Relu(net.input([1, 2]))).save("m.intone")
    np.save("x.npy", np.zeros((1, 2), np.float32))
    for words in (["run", "m.intone", "x.npy"], ["run", "no", "x.npy"], ["verify", "x.npy"]):
        pieces, piped = watched(*words), text_of(watched(*words, on="pipe"))
        assert not LARGE.intersection(next(packages for text, packages in pieces if text == "Loading..."))
        assert ("Compiling..." in text_of(pieces)) == ("m.intone" in words)
        assert screen(pieces) == piped
    assert json.loads(text_of(watched("run", "m.intone", "x.npy", "--json")))


def test_help_names_every_target():
    assert TARGET_NAMES.split(", ") == list(EXPORT_TARGETS)


def test_the_version(capsys):
    assert cli(capsys, "--version") == f"intone {intone.__version__}\n"
