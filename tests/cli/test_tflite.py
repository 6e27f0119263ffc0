"""Every command that takes an original, with a .tflite file of each kind."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import intone
from intone.ir import ops

pytest.importorskip("tflite_micro")
from support.commands import command_line
from support.tflite import Micro, TfliteBuilder

CONV = {"stride_h": 1, "stride_w": 1, "fused_activation_function": "RELU"}


def classifier(path, kind, extra=None):
    """Of the kind float, float16, dynamic, int8 or partly. `extra` is an operator before its outputs."""
    b, rng, is_coded = TfliteBuilder(), np.random.default_rng(0), kind in ("int8", "partly")

    def tensor(name, *sizes, scale=0.03, zero_point=-128, make=b.tensor):
        codes = {"dtype": "int8", "scale": scale, "zero_point": zero_point} if is_coded else {}
        return make((1, *sizes), name=name, signature=(-1, *sizes), **codes)

    def layer(name, x, scale, shape, y, options, **fields):
        reals, bias = rng.normal(0, 1.5 / np.prod(shape[1:]) ** 0.5, shape), rng.normal(0, 0.1, shape[0])
        steps = np.abs(reals).max(axis=(1, 2, 3)) / 127 if len(shape) > 2 else np.abs(reals).max() / 127
        if kind == "float16":
            weights = b.operator("DEQUANTIZE", [b.constant(reals, "float16")], [b.tensor(shape)])
        elif kind == "float":
            weights = b.constant(reals, "float32")
        else:
            weights = b.constant(np.rint(reals.T / steps).T, "int8", scale=steps)
        coded = {"data": np.rint(bias / steps / scale), "dtype": "int32", "scale": steps * scale}
        bias = b.constant(**coded) if is_coded else b.constant(bias, "float32")
        return b.operator(name, [x, weights, bias], [y], options, **fields)

    x = tensor("photo", 8, 8, 3, scale=1 / 255, make=b.input)
    x = layer(
        "CONV_2D", x, 1 / 255, (4, 3, 3, 3), tensor("first", 8, 8, 4), "Conv2DOptions", padding="SAME", **CONV
    )
    x = b.operator(
        "PAD", [x, b.constant([[0, 0], [1, 1], [1, 1], [0, 0]], "int32")], [tensor("padded", 10, 10, 4)]
    )
    x = layer(
        "CONV_2D", x, 0.03, (4, 3, 3, 4), tensor("second", 8, 8, 4), "Conv2DOptions", padding="VALID", **CONV
    )
    x = b.operator("RESHAPE", [x, b.constant([-1, 256], "int32")], [tensor("flat", 256)])
    y = layer(
        "FULLY_CONNECTED", x, 0.03, (5, 256), tensor("logits", 5, zero_point=3), "FullyConnectedOptions"
    )
    if kind == "partly":
        reals = b.operator("DEQUANTIZE", [y], [b.tensor((1, 5), name="reals")])
        y = b.operator("SIN", [reals], [b.tensor((1, 5), name="waves")])
    for name in extra or ():
        y = b.operator(name, [y], [tensor(f"after {name}", 5)])
    return b.save(path, [y])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.random.default_rng(1).integers(0, 256, (48, 8, 8, 3))
    np.save("reals.npy", (pixels / 255).astype(np.float32))
    np.save("codes.npy", (pixels - 128).astype(np.int8))
    Image.fromarray(pixels[0].astype(np.uint8)).save("first.png")
    return command_line(capsys)


def test_a_float_file_goes_through_every_command(cli, brief_timing):
    classifier(Path("m.tflite"), "float")
    facts = cli("inspect m.tflite --json")
    assert facts["inputs"] == {"photo": ["batch", 8, 8, 3]} and facts["supported"]
    counts = {x["operator"]: x["nodes"] for x in facts["operators"]}
    assert counts == {"CONV_2D": 2, "FULLY_CONNECTED": 1, "PAD": 1, "RESHAPE": 1}
    assert "no calibration samples" in cli("quantize m.tflite", 2)
    assert "translation to ONNX" in cli("quantize m.tflite --data reals.npy")
    both = "m.intone --against m.tflite --data reals.npy"
    assert cli(f"eval {both} --json")["sqnr"]["logits"] > 30
    assert "in float: first, second" in cli(f"eval {both} --restore CONV_2D")
    assert {"first", "second", "logits"} <= {x["node"] for x in cli(f"report {both} --json")["layers"]}
    assert len(cli(f"bench {both} --json")["milliseconds"]) >= 3
    for to in ("qdq", "onnx"):
        assert "wrote" in cli(f"export {both} --to {to} -o {to}.onnx")
    assert cli("tune m.tflite --data reals.npy --min-sqnr 50 -o tuned.intone --json")["widened"]
    assert "m.tflite" in cli("quantize m.tflite --data reals.npy -o m.tflite", 2)


@pytest.mark.parametrize("kind", ["float", "float16", "dynamic"])
def test_a_program_follows_the_float_model_with_no_transpose_or_pad(cli, kind):
    samples, original = np.load("reals.npy"), Micro(classifier(Path("float.tflite"), "float"))
    model = intone.quantize(classifier(Path("m.tflite"), kind), samples)
    assert not [x for x in model.program.values if isinstance(x.op, ops.Transpose | ops.Pad)]
    expected = np.concatenate([original(x[None])[0] for x in samples])
    error = intone.Session(model).run({"photo": samples})["logits"] - expected
    assert 10 * np.log10(np.square(expected).sum() / np.square(error).sum()) > 30


def test_a_float_file_is_cut_at_its_own_tensors(cli):
    classifier(Path("m.tflite"), "float")
    cli("quantize m.tflite --data reals.npy --cut second --tail tail.onnx")
    assert intone.load("m.intone").outputs[0].shape == (1, 8, 8, 4)
    assert (
        cli("eval m.intone --against m.tflite --data reals.npy --tail tail.onnx --json")["sqnr"]["logits"]
        > 30
    )


@pytest.mark.parametrize(("kind", "samples"), [("float", "reals"), ("int8", "codes")])
def test_one_error_lists_what_is_unsupported_and_a_cut_avoids_it(cli, kind, samples):
    classifier(Path("m.tflite"), kind, extra=["UNIQUE", "CUSTOM:Mine"])
    error = cli(f"quantize m.tflite --data {samples}.npy", 2)
    assert (
        all(text in error for text in ("  UNIQUE: ", "  CUSTOM:Mine: ", '"after UNIQUE"'))
        and "tail" not in error
    )
    facts = cli("inspect m.tflite --json")
    refused = {x["operator"]: list(x["refused"]) for x in facts["operators"] if x["refused"]}
    assert (
        refused == {"UNIQUE": ["after UNIQUE"], "CUSTOM:Mine": ["after CUSTOM:Mine"]}
        and not facts["supported"]
    )
    assert "tail" in cli(f"quantize m.tflite --data {samples}.npy --cut logits --tail tail.onnx", 2)
    cli(f"quantize m.tflite --data {samples}.npy --cut logits")
    assert cli(f"eval m.intone --against m.tflite --data {samples}.npy --json")["sqnr"]["logits"] > 30


def test_a_quantized_file_goes_through_every_command(cli, brief_timing):
    classifier(Path("m.tflite"), "int8")
    assert cli("inspect m.tflite --json")["supported"]
    assert "nothing was measured" in cli("quantize m.tflite")
    plain = Path("m.intone").read_bytes()
    said = cli("quantize m.tflite --data codes.npy --weight-bits 4")
    assert all(x in said for x in ("no effect: weight_bits", "48, only to measure", "the file's quantizers"))
    assert Path("m.intone").read_bytes() == plain
    assert "Leave out output_bits" in cli("quantize m.tflite --output-bits 16", 2)
    both = "m.intone --against m.tflite --data codes.npy"
    assert cli(f"eval {both} --json")["sqnr"]["logits"] > 30
    assert "ONNX Runtime, translated, QDQ" in cli(f"bench {both} --json")["milliseconds"]
    for line in (f"report {both}", f"eval {both} --restore first", f"export {both} --to qdq -o q.onnx"):
        assert "intone chose none" in cli(line, 2)
    assert "nothing to tune" in cli("tune m.tflite --data codes.npy --min-sqnr 30", 2)
    cli("verify m.intone")
    cli("run m.intone codes.npy --trace vectors")


def test_eval_of_a_quantized_file_notices_another_model(cli):
    """It compares reals: the zero point is no signal."""
    content = bytearray(classifier(Path("m.tflite"), "int8").read_bytes())
    cli("quantize m.tflite --cut second")
    weights = next(x for x in intone.load("m.intone").program.constants if x.shape == (4, 3, 3, 4)).op.data
    start = content.index(weights.tobytes())
    content[start : start + weights.size] = (-weights).tobytes()
    Path("other.tflite").write_bytes(content)
    assert cli("eval m.intone --against other.tflite --data codes.npy --json")["sqnr"]["second"] < 3


def test_a_photo_is_rounded_to_the_codes_of_a_quantized_file(cli):
    original = Micro(classifier(Path("m.tflite"), "int8"))
    cli("quantize m.tflite --std 2")
    halved = np.rint((np.load("reals.npy")[:1].astype(float) * 255).round() / 2 - 128)
    (result,) = cli("run m.intone first.png --json")
    np.testing.assert_allclose(result["outputs"]["logits"], original(halved.astype(np.int8))[0], atol=1)


def test_a_partly_quantized_file_keeps_its_codes_and_warns(cli):
    original, samples = Micro(classifier(Path("m.tflite"), "partly")), np.load("codes.npy")
    assert "only in part: SIN" in cli("quantize m.tflite --data codes.npy")
    got = intone.Session(intone.load("m.intone")).run({"photo": samples})["waves"]
    np.testing.assert_allclose(got, np.concatenate([original(x[None])[0] for x in samples]), atol=0.035)


@pytest.mark.parametrize("kind", ["float", "dynamic", "partly"])
def test_a_damaged_file_gives_only_an_intone_error(cli, kind):
    content, rng = classifier(Path("m.tflite"), kind).read_bytes(), np.random.default_rng(2)
    samples = np.load("codes.npy" if kind == "partly" else "reals.npy")[:2]
    # Small numbers lie in the structure, and seldom in the weights.
    places = np.flatnonzero(np.frombuffer(content, np.uint32) < 300) * 4
    for _ in range(40):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.choice(places)] = rng.choice([0, 1, 2, 3, 4, 7, 9, 255])
        Path("m.tflite").write_bytes(damaged)
        with contextlib.suppress(intone.IntoneError):
            intone.quantize("m.tflite", samples)
