"""What Windows would otherwise do in a way of its own. It must be the same on every system."""

import os
import subprocess
import sys

import numpy as np
import pytest

from intone.data.sources import files_in

from support.commands import cli
from support.networks import Net

FOLDER = "a b пример 例"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("systems") / FOLDER).mkdir()
    net = Net(folder / "m.onnx")
    net.MatMul(net.input([1, 8]), net.normal(8, 4))
    net.nodes[-1].output[0] = "aux"
    net.quantize("aux").save(folder / "m.intone")
    np.save(folder / "x.npy", np.zeros((1, 8), np.float32))
    return folder


def command(folder, *words, encoding=None, **options):
    environment = {name: text for name, text in os.environ.items() if name != "PYTHONIOENCODING"}
    environment |= {"PYTHONIOENCODING": encoding} if encoding else {}
    words = [sys.executable, "-m", "intone", *words]
    return subprocess.run(words, cwd=folder.parent, env=environment, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize(("encoding", "shown"), [(None, FOLDER), ("ascii", "a b ?????? ?")])
def test_redirected_output_is_utf8_and_no_character_is_an_error(folder, encoding, shown):
    words = "export", f"{FOLDER}/m.intone", "--to", "c", "-o", FOLDER
    done = command(folder, *words, encoding=encoding, stdout=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert shown.encode() in done.stdout and b"\r" not in done.stdout + (folder / "net.c").read_bytes()


def test_a_reader_that_leaves_is_no_error(folder):
    reader, writer = os.pipe()
    os.close(reader)
    done = command(folder, "inspect", f"{FOLDER}/m.intone", stdout=writer)
    os.close(writer)
    assert done.returncode in (-13, 141) and not done.stderr


def test_arguments_are_taken_as_they_are(folder):
    assert b"%PATH%" in command(folder, "inspect", "%PATH%.intone").stderr


def test_a_trace_has_names_and_line_ends_that_suit_every_system(folder, tmp_path, capsys):
    cli(capsys, "run", folder / "m.intone", folder / "x.npy", "--trace", tmp_path)
    assert (tmp_path / "sample0" / "onnx" / "_aux.npy").is_file()
    assert b"\r" not in (tmp_path / "manifest.json").read_bytes()


def test_samples_have_one_order(tmp_path):
    for name in ("a.npy", "B.npy", "c.npy"):
        (tmp_path / name).touch()
    assert [file.name for file in files_in(tmp_path)] == ["B.npy", "a.npy", "c.npy"]
