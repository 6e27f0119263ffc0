"""A command replaces only what intone wrote or the user named, and nothing that it reads."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import intone
from intone.core.files import replacing

from support.commands import command_line
from support.machines import link
from support.networks import Net

TO_C, TO_WASM = "export m.intone --to c -o out", "export m.intone --to wasm -o out"
TRACE, TUNE = "run m.intone samples --trace out", "tune m.onnx --data samples --min-sqnr 5"
REPORT = "report m.intone --against m.onnx --data samples"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A model with external weights, and samples of which one is a link."""
    folder = tmp_path_factory.mktemp("files")
    net = Net(folder / "m.onnx")
    net.MatMul(net.input([1, 32]), net.normal(32, 32))
    net.nodes[-1].output[0] = "hidden"
    net.save(net.MatMul("hidden", net.normal(32, 16)))
    onnx.save(onnx.load(net.path), net.path, save_as_external_data=True, location="weights")
    (folder / "samples").mkdir()
    for name in ("samples/a.npz", "elsewhere.npz"):
        np.savez(folder / name, x=net.normal(6, 32))
    link(folder / "samples" / "b.npz", "../elsewhere.npz")
    link(folder / "link", "weights")
    intone.quantize(net.path, folder / "samples").save(folder / "m.intone")
    return folder


@pytest.fixture
def cli(made, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here", symlinks=True))
    return command_line(capsys)


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def assert_refused(cli, line, message):
    before = contents()
    assert message in cli(line, 2)
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((TO_C, f"out/{name}") for name in ("Makefile", "net.c", "net.h", "selftest.c")),
        *((TO_WASM, f"out/{name}") for name in ("net.wasm", "net.mjs", "net.d.mts")),
        *((TRACE, f"out/{name}") for name in ("manifest.json", "sample0/onnx/x.hex")),
        ("quantize m.onnx --data samples", "m.intone"),
        (REPORT, "m.html"),
        (TUNE, "m.tuned.toml"),
    ],
)
def test_a_name_that_intone_chose_replaces_only_its_own_file(cli, line, name):
    cli(line)
    (file := Path(name)).chmod(0o600)
    cli(line)
    assert file.stat().st_mode & 0o777 == 0o600 or sys.platform == "win32"
    written = file.read_bytes()
    edits = [written + b"\nmine\n", written.partition(b"\n")[2]]
    for text in [b"mine", *([] if file.suffix in (".wasm", ".intone", ".html") else edits)]:
        file.write_bytes(text)
        assert_refused(cli, line, f"cannot write {file}: it is there already")


def test_a_named_file_is_replaced(cli):
    for name in ("a.wasm", "a.intone", "a.toml"):
        Path(name).write_text("mine")
    cli("export m.intone --to wasm -o a.wasm")
    cli(f"{TUNE} -o a.intone --save-config a.toml")
    assert b"mine" not in contents().values()


def test_files_without_a_checksum_may_have_been_edited(cli):
    for line in (TO_C, TRACE):
        cli(line)
    Path("out/.intone-checksums").unlink()
    Path("out/Makefile").write_text(Path("out/Makefile").read_text().split("\n", 2)[2])
    now = contents()
    for line in (TO_C, TRACE):
        assert "Move it away" in cli(line, status=2)
    assert contents() == now


@pytest.mark.parametrize("output", ["samples/a.npz", "elsewhere.npz", "weights", "link", "m.onnx"])
@pytest.mark.parametrize(
    "line",
    [
        "quantize m.onnx --data samples -o",
        "quantize m.onnx --data samples --cut hidden --tail",
        f"{TUNE} -o",
        f"{TUNE} --save-config",
        f"{REPORT} -o",
        "export m.intone --to qdq --against m.onnx --data samples -o",
    ],
)
def test_nothing_that_a_command_reads_is_overwritten(cli, line, output):
    assert_refused(cli, f"{line} {output}", "also reads it")


def test_nor_in_other_ways(cli):
    Path("c.toml").write_text('cut = "hidden"')
    link(Path("samples") / "back", ".")
    assert_refused(cli, "run m.intone samples -o samples/a.npz", "also reads it")
    assert_refused(cli, "quantize m.onnx --data samples --config c.toml --tail c.toml", "also reads it")
    assert_refused(cli, "quantize m.onnx --data samples --statistics weights", "not a file of intone's")
    with pytest.raises(intone.IntoneError, match="also reads it"):
        intone.report(intone.load("m.intone"), "m.onnx", "samples", "weights")


def test_a_model_may_lie_among_its_samples(cli):
    for _ in range(2):
        assert str(Path("samples/m.intone")) in cli("quantize m.onnx --data samples -o samples/m.intone")


@pytest.mark.linux
def test_a_private_file_stays_private_while_it_is_replaced(tmp_path):
    (path := tmp_path / "private").write_text("old")
    path.chmod(0o600)
    link(tmp_path / "link", path)
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
        assert [entry.stat().st_mode & 0o077 for entry in tmp_path.iterdir()] == [0, 0, 0]
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
