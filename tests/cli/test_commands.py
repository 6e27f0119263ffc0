import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import intone
from intone.cli import settings
from intone.quantization.options import Options
from intone.runtime import Session

from support.commands import call, command_line
from support.networks import Net, residual_network

COLOURS = {"blue": (20, 20, 220), "green": (20, 220, 20), "red": (220, 20, 20)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that names a photo's colour, photos by class, and the model quantized."""
    folder = tmp_path_factory.mktemp("cli")
    net = Net(folder / "m.onnx")
    hidden = net.Relu(
        net.Conv(net.input(["n", 3, "h", "w"]), np.ones((3, 1, 3, 3)) / 9, group=3, name="smooth")
    )
    net.save(net.Softmax(net.Gemm(net.Flatten(net.GlobalAveragePool(hidden)), np.eye(3)[::-1], name="head")))
    for name, colour in COLOURS.items():
        (folder / "photos" / name).mkdir(parents=True)
        for index in range(3):
            pixels = (net.rng.integers(-20, 20, (20, 30, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(folder / "photos" / name / f"{index}.png")
    flags = ["--mean", "0.5,0.4,0.3", "--std", "0.25", "--shapes", "x=1,3,16,16"]
    assert call("quantize", net.path, "--data", folder / "photos", *flags) == 0
    return folder


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    return command_line(capsys)


def test_quantize_ends_with_a_summary(cli):
    np.save("rows.npy", np.random.default_rng(0).normal(size=(5, 3, 6, 7)))
    text = cli("quantize m.onnx --data rows.npy -o rows.intone -v")
    for expected in (
        "before",
        "after",
        "dB for",
        "x to [1, 3, 6, 7]",
        "(good)\n",
        "Under 20 is poor",
        'node "smooth" (Conv)',
        "scale",
    ):
        assert expected in text
    assert (
        cli("quantize m.onnx --data rows.npy -o rows.intone --json")["bytes"]
        == Path("rows.intone").stat().st_size
    )


def test_run_prepares_a_photo_and_names_its_class(cli):
    assert cli("run m.intone photos/red/0.png").splitlines()[1].split()[:2] == ["2", "red"]
    cli("run m.intone photos/green photos/blue/1.png -o out.npz")
    (scores,) = np.load("out.npz").values()
    assert scores.argmax(1).tolist() == [1, 1, 1, 0]
    assert intone.load("m.intone").inputs[0].encoding.zero_point.ravel() == pytest.approx([127.5, 102, 76.5])


def test_eval(cli):
    result = cli("eval m.intone --against m.onnx --data photos --json")
    assert (result["samples"], result["agreement"], result["accuracy"]) == (9, 100, 100)
    assert 35 < min(result["sqnr"].values()) < 150
    assert cli("eval m.intone --against m.onnx --data photos/red --json")["accuracy"] is None


@pytest.mark.parametrize("line", ["run m.intone", "eval m.intone --against m.onnx --data"])
def test_inputs_far_outside_the_range_stop_a_command_unless_it_may_saturate(cli, line):
    np.savez("bytes.npz", x=np.random.default_rng(0).integers(256, size=(4, 3, 16, 16)))
    assert 'bytes.npz[0]: input "x" has values from 0 to 255, but' in cli(f"{line} bytes.npz", 2)
    assert 'warning: input "x": 99% of the values saturate' in cli(f"{line} bytes.npz --saturate")
    np.savez("faint.npz", x=np.random.default_rng(0).random((4, 3, 16, 16)) / 255)
    assert "uses almost none of its range" in cli(f"{line} faint.npz")


def test_evaluate_saturates_only_when_asked(folder):
    arguments = intone.load(folder / "m.intone"), folder / "m.onnx", np.full((2, 3, 16, 16), 99.0)
    with pytest.raises(intone.IntoneError, match="saturate=True"):
        intone.evaluate(*arguments)
    assert intone.evaluate(*arguments, saturate=True).samples == 2


@pytest.mark.usefixtures("brief_timing")
@pytest.mark.parametrize(
    "line",
    [
        "quantize m.onnx --inputs x:range=0,1 -o other",
        "report m.intone --against m.onnx",
        "bench m.intone",
    ],
)
def test_a_diagnosis_warns_of_them_and_goes_on(cli, line):
    np.save("bytes.npy", np.random.default_rng(0).integers(256, size=(9, 3, 16, 16)))
    assert "values saturate" in cli(f"{line} --data bytes.npy")


@pytest.mark.usefixtures("brief_timing")
def test_bench(cli):
    result = cli("bench m.intone --against m.onnx --data photos --profile --threads 1 --json")
    assert {"intone", "ONNX Runtime, float", "ONNX Runtime, int8"} <= result["milliseconds"].keys()
    assert [kernel["node"] for kernel in result["kernels"] if kernel["gmacs"]] == ["smooth", "head"]
    assert "GMAC/s" in cli("bench m.intone --profile")


def test_inspect(cli):
    facts = cli("inspect m.intone --json")
    assert facts["multiply_accumulates"] == 14 * 14 * 3 * 9 + 3 * 3
    assert facts["arena_bytes"] >= 16 * 16 * 3
    assert all(word in cli("inspect m.intone") for word in ("smooth", "sums", "to work in"))
    assert "= conv(" in cli("inspect m.intone --program")
    assert "intone can quantize" in cli("inspect m.onnx")


def test_inspect_says_what_is_unsupported(cli, net):
    net.save(net.Det(net.Relu(net.input(["n", 3, 3])), name="odd"))
    operators = cli(f"inspect {net.path} --json")["operators"]
    assert {x["operator"]: list(x["refused"]) for x in operators} == {"Det": ["odd"], "Relu": []}


def test_inspect_names_a_model_of_another_format(cli):
    Path("m.keras").write_bytes(b"PK\3\4")
    assert "but a Keras model" in cli("inspect m.keras", 2)


def test_verify(cli, folder, monkeypatch):
    assert cli("verify m.intone --json")["targets"]["portable"]
    (folder / "cut.intone").write_bytes((folder / "m.intone").read_bytes()[:-9])
    assert "truncated" in cli("verify cut.intone", status=1)
    right = Session.run_integer
    monkeypatch.setattr(
        Session, "run_integer", lambda s, x: {k: v + (s.target == "portable") for k, v in right(s, x).items()}
    )
    assert not cli("verify m.intone --json", status=1)["targets"]["portable"]


@pytest.mark.usefixtures("brief_timing")
def test_demo(cli):
    result = cli("demo --json")
    assert result["fidelity"]["accuracy"] >= result["fidelity"]["float_accuracy"] - 0.5 > 97
    assert result["bytes"] < result["float_bytes"] / 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quantize m.onnx", "--data"),
        ("quantize m.onnx --data nowhere", "nowhere does not exist"),
        ("quantize m.onnx --data photos --weight-bits four", "2, 3, 4"),
        ("quantize m.onnx --data photos --layers smooth", "Write it as"),
        ("quantize m.onnx --data photos --config m.onnx", "not valid TOML"),
        ("quantize m.onnx --data photos --shapes x=1,3,8,8 --mean 1,2", "3 channels"),
        ("quantize m.onnx --data photos -o m.onnx", "also reads it"),
        ("quantize m.onnx --data photos -o no/m.intone", "folder no does not exist"),
        ("quantize m.intone --data photos -o other", "not an ONNX model but one that intone made"),
        ("run m.onnx photos", "another kind of file than .intone"),
        ("verify photos/red/0.png", "another kind of file than .intone"),
        ("inspect photos/red/0.png", "0.png is not an ONNX model. "),
        ("run m.intone photos --threads 0", "threads"),
        ("verify nothing.intone", "No such file"),
    ],
)
def test_an_error_exits_2_and_leaves_the_earlier_file_whole(cli, folder, line, message):
    before = {name: (folder / name).read_bytes() for name in ("m.intone", "m.onnx")}
    text = cli(line, status=2)
    assert text.startswith("error: ")
    assert message in text
    assert before == {name: (folder / name).read_bytes() for name in before}


def test_flags_config_and_python_agree(cli, net, tmp_path):
    path, rows = net.save(residual_network(net)), net.normal(6, 3, 12, 12)
    np.save(tmp_path / "rows.npy", rows)
    (tmp_path / "c.toml").write_text(
        'weight-bits = 5\nbalance = false\ncalibrator = "sigma"\n[layers."block/*"]\nweight_bits = 3\n'
        '[inputs.x]\nrange = [-4, 4.5]\nlayout = "HWC"'
    )
    start = f"quantize {path} --data {tmp_path}/rows.npy -o {tmp_path}"
    cli(f"{start}/a --config {tmp_path}/c.toml --calibrator minmax")
    cli(
        f"{start}/b --weight-bits 5 --no-balance --calibrator minmax "
        "--layers block/*:weight_bits=3 --inputs x:range=-4,4.5,layout=HWC"
    )
    tables = {
        "layers": {"block/*": {"weight_bits": 3}},
        "inputs": {"x": {"range": (-4, 4.5), "layout": "HWC"}},
    }
    intone.quantize(path, rows, weight_bits=5, balance=False, calibrator="minmax", **tables).save(
        tmp_path / "c"
    )
    assert len({(tmp_path / name).read_bytes() for name in "abc"}) == 1


def test_every_option_is_a_flag(cli):
    with pytest.raises(intone.IntoneError) as error:
        Options.parse({"?": 1})
    names, text = (
        str(error.value).partition("Choose from: ")[2].rstrip(".").split(", "),
        cli("quantize --help"),
    )
    assert len(names) > 20
    assert [name for name in names if f"--{name.replace('_', '-')}" not in text] == []


def test_names_from_tensorflow_may_hold_colons():
    flags = {"shapes": ["in:0=batch,4"], "inputs": ["in:0:dtype=uint8"]}
    assert settings.combined(None, flags) == {
        "shapes": {"in:0": ["batch", 4]},
        "inputs": {"in:0": {"dtype": "uint8"}},
    }


@pytest.mark.linux
def test_a_terminal_shows_progress(folder):
    ours, theirs = os.openpty()
    command = [
        sys.executable,
        "-m",
        "intone",
        "quantize",
        "m.onnx",
        "--data",
        "photos",
        "--shapes",
        "x=1,3,8,8",
        "-o",
        "shown",
    ]
    with subprocess.Popen(
        command, cwd=folder, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert b"Rounding weights" in shown


def test_the_output_never_replaces_the_originals_weights(cli, net, tmp_path):
    net.save(net.MatMul(net.input([1, 64]), net.normal(64, 64)))
    onnx.save(onnx.load(net.path), net.path, save_as_external_data=True, location="weights")
    np.save(tmp_path / "rows.npy", net.normal(9, 64))
    assert "also reads it" in cli(f"quantize {net.path} --data {tmp_path}/rows.npy -o {tmp_path}/weights", 2)
    assert (tmp_path / "weights").stat().st_size == 64 * 64 * 4
