"""`export`, and `run` with --raw, --digest and --trace."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import intone

from support.commands import command_line
from support.models import small_model
from support.networks import Net
from support.transformers import sentences


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in ("cnn", "transformer"):
        small_model(kind).save(f"{kind}.intone")
    np.save("x.npy", np.random.default_rng(0).normal(size=(3, 3, 12, 12)).astype(np.float32))
    return command_line(capsys)


def reference(kind, feed):
    model = small_model(kind)
    codes = model.encode(feed)
    return codes, intone.Session(model, backend="reference").run_integer(codes)


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_export_says_what_it_wrote_and_needs(cli):
    facts = cli("export cnn.intone --to c -o out --name wake --target cortex-m-dsp --json")
    assert facts["files"] == [str(Path("out", x)) for x in ("wake.h", "wake.c", "selftest.c", "Makefile")]
    assert sorted(map(str, Path("out").iterdir())) == sorted(facts["files"])
    text = cli("export cnn.intone --to c -o out --name wake --target cortex-m-dsp")
    built = facts["footprint"]
    assert f" bytes: {built['code_bytes']:,} of code and {built['constant_bytes']:,} of constants" in text
    assert f"stack: {built['stack_bytes']:,} bytes\n" in text
    assert f"a build for cortex-m4 by the bundled clang: {built['flags']}" in text
    unbuilt = cli("export cnn.intone --to c -o cm --target cortex-m-dsp --build cmake --core none")
    assert "cm/CMakeLists.txt" in unbuilt
    assert f"flash: {facts['flash_bytes']:,} bytes of weights and tables, not counting the code" in unbuilt
    assert f"arena: {facts['arena_bytes']:,} bytes" in text
    assert f"RAM: {facts['ram_bytes']:,} bytes with the inputs and outputs" in text
    assert cli("export cnn.intone --to c -o roomy --max-ram 1000000 --json")["ram_bytes"] <= 1_000_000
    assert cli("export cnn.intone --to onnx -o int.onnx") == "wrote int.onnx\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--to c -o out --name 1a", "--name cannot be '1a'"),
        ("--to c -o out --target neon-dt", 'Did you mean "neon-dot"'),
        ("--to c -o out --max-ram 100", "--max-ram cannot be 100: the least for this model"),
        ("--to c -o out --build bazel", "bazel"),
        ("--to c -o out --core cortex-m44", 'Did you mean "cortex-m4"'),
        ("--to c -o out --core cortex-m0 --target cortex-m-dsp", "Give it --target portable"),
        ("--to wasm -o out --build cmake", "--build and --core are for"),
        ("--to onnx -o out --core cortex-m4", "--build and --core are for"),
        ("--to c -o x.npy", "it is a file"),
        ("--to c -o out --against m.onnx", "--against is for --to qdq"),
        ("--to wasm -o out --target avx2", "portable, wasm-simd"),
        ("--to onnx -o out --name a", "are for --to c"),
        ("--to onnx -o cnn.intone", "also reads it"),
        ("--to qdq -o out", "--against MODEL.onnx"),
        ("--to qdq -o m.onnx --against m.onnx", "also reads it"),
        ("--to qdq -o out --against m.onnx", "m.onnx"),
        ("--to rust -o out", "rust"),
    ],
)
def test_export_explains_mistakes(cli, flags, message):
    assert message in cli(f"export cnn.intone {flags}", 2)
    assert not Path("out").exists()


def test_help_exporting_c_and_tracing_import_no_onnx(cli):
    script = (
        "import sys\nfrom intone.cli import main\n"
        "for line in ('tune --help', 'export cnn.intone --to c -o out',\n"
        "             'run cnn.intone x.npy --digest --trace t'):\n"
        "    try: main(line.split())\n    except SystemExit as end: assert not end.code\n"
        "assert not {'onnx', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_raw_buffers_and_their_digests(cli):
    codes, outputs = reference("cnn", {"x": np.load("x.npy")})
    codes["x"].tofile("in.bin")
    digests = cli("run cnn.intone --raw in.bin -o out.bin --digest --json")
    (expected,) = outputs.values()
    assert Path("out.bin").read_bytes() == expected.astype("<i4").tobytes()
    assert digests == {
        "model": sha256("cnn.intone"),
        "inputs": sha256("in.bin"),
        "outputs": sha256("out.bin"),
    }
    assert cli("run cnn.intone x.npy --digest").split() == [word for pair in digests.items() for word in pair]
    assert [own["top"] for own in cli("run cnn.intone --raw in.bin --json")] == [
        own["top"] for own in cli("run cnn.intone x.npy --json")
    ]


def test_raw_files_give_the_lengths(cli):
    expected = b""
    for name, feed in zip("ab", sentences([5, 16]), strict=True):
        codes, outputs = reference("transformer", feed)
        expected += next(iter(outputs.values())).tobytes()
        for key, array in codes.items():
            array.tofile(f"{name}.{key}")
    cli("run transformer.intone --raw a.ids a.mask b.ids b.mask -o out.bin")
    assert "a.mask has 5 bytes" in cli("run transformer.intone --raw b.ids a.mask -o out.bin", 2)
    assert "one file for each input" in cli("run transformer.intone --raw a.ids -o out.bin", 2)
    assert 'a.ids: input "mask" has a value outside' in cli(
        "run transformer.intone --raw a.ids a.ids -o out.bin", 2
    )
    assert Path("out.bin").read_bytes() == expected


@pytest.mark.parametrize("size", [0, 431, 433])
def test_a_raw_file_must_hold_whole_samples(cli, size):
    Path("in.bin").write_bytes(bytes(size))
    assert f'in.bin has {size} bytes, but input "x" takes 432' in cli("run cnn.intone --raw in.bin", 2)


def read_hex(stem, facts):
    """As hardware of that width would."""
    lines, bits = Path(f"{stem}.hex").read_text().split(), facts["bits"]
    assert {len(line) for line in lines} == {-(-bits // 4)}
    words = np.array([int(line, 16) for line in lines])
    assert words.max() < 1 << bits
    numbers = (words - facts["signed"] * (words >> bits - 1 << bits)).reshape(np.load(f"{stem}.npy").shape)
    np.testing.assert_array_equal(numbers, np.load(f"{stem}.npy"))
    return numbers


def test_a_layer_can_be_computed_from_its_golden_vectors(cli):
    net = Net(Path("m.onnx"))
    hidden = net.Relu(net.conv(net.input(["n", 3, 12, 12]), 3, 5, 1, name="../*/a\n"))
    net.quantize(net.conv(hidden, 5, 2, name="b"), samples=[{"x": np.load("x.npy")}]).save("m.intone")
    cli("run m.intone x.npy --trace t")
    manifest = json.loads(Path("t/manifest.json").read_text())
    values, layer = manifest["values"], next(x for x in manifest["layers"] if x["accumulator"])
    assert "../*/a\n" in layer["nodes"]
    assert [sample["folder"] for sample in manifest["samples"]] == ["sample0", "sample1", "sample2"]

    def vector(index, folder="t/sample2"):
        return read_hex(f"{folder}/{values[index]['file']}", values[index])

    sums = vector(layer["inputs"][0]) @ vector(layer["constants"][0], "t")[:, 0, 0].T
    np.testing.assert_array_equal(sums, vector(layer["accumulator"]))
    result = values[layer["outputs"][0]]
    k = {name: read_hex(f"t/{x['file']}", x) for name, x in result["attributes"].items() if name != "ties"}
    scaled = (np.clip(sums, k["lo"], k["hi"]) - k["origin"]) * k["multiplier"] + k["offset"]
    codes = np.clip((scaled + (1 << k["shift"] >> 1) >> k["shift"]) + k["zero_point"], k["y_min"], k["y_max"])
    np.testing.assert_array_equal(codes, vector(layer["outputs"][0]))

    net.save(hidden)
    scale, zero_point = (np.reshape(result["encoding"][key], (-1, 1, 1)) for key in ("scale", "zero_point"))
    reals = (np.load(f"t/sample2/onnx/{hidden}.npy") - zero_point) * scale
    np.testing.assert_allclose(reals, net.run({"x": np.load("x.npy")[2:]})[hidden], atol=0.15)


def test_a_failed_run_leaves_the_earlier_trace_whole(cli):
    cli("run cnn.intone x.npy --trace t")
    before = {file: file.read_bytes() for file in Path("t").rglob("*") if file.is_file()}
    np.save("other.npy", -np.load("x.npy"))
    cli("run cnn.intone other.npy missing.npy --trace t", 2)
    assert {file: file.read_bytes() for file in Path("t").rglob("*") if file.is_file()} == before
