"""The manual's pages, and small stand-ins for the files and arrays that its examples name."""

import importlib.util
import re
import shutil
from pathlib import Path

import numpy as np
from onnxruntime.quantization import CalibrationDataReader
from PIL import Image

import intone

from support.imports import quant
from support.language import TEXT, write_folder
from support.networks import Net

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))}
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_SIZE = 12  # of a photo, as the model takes it


def blocks(page):
    """The language and the text of each fenced block."""
    return _FENCED.findall(PAGES[page].read_text("utf-8"))


def prose(path):
    return _FENCED.sub("", path.read_text("utf-8"))


def commands(language, text):
    lines = text.replace("\\\n", " ").splitlines()
    if language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if line.strip() and not line.startswith("#")]


def transcript(page):
    """Each script, command and C file, with the lines that the page shows as its output."""
    steps = []
    for language, text in blocks(page):
        if language == "text":
            steps[-1][2].extend(text.splitlines())
        elif language == "console":
            for session in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, *shown = session.splitlines()
                steps.append(("sh", command, shown))
        else:
            steps += [(language, x, []) for x in (commands(language, text) if language == "sh" else [text])]
    return steps


def _classifier(path):
    net = Net(path)
    x = net.Relu(net.conv(net.input(["batch", 3, _SIZE, _SIZE], "image"), 3, 8, name="stem"))
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(x, 8, 8, name="body"))))
    x = net.nodes[-1].output[0] = "features"
    net.save(net.Gemm(x, net.normal(8, 4), name="head/scores"))


def _tflite_classifier(path):
    from support.tflite import TfliteBuilder

    b, rng = TfliteBuilder(), np.random.default_rng(0)
    inputs = [b.input((1, _SIZE, _SIZE, 3)), b.constant(rng.normal(size=(4, 3 * _SIZE**2)), "float32"), None]
    b.save(path, [b.operator("FULLY_CONNECTED", inputs, [b.tensor((1, 4))])])


def _binary(path):
    net = Net(path)
    net.save(net.MatMul(quant(net, net.input([1, 8]), 1.0, 2), quant(net, net.normal(8, 4), 1.0, 1)))


def _sentence_encoder(path):
    net = Net(path)
    net.save(net.Gather(net.normal(9, 4), net.input(["batch", "tokens"], "input_ids", np.int64)))


def _stream(path):
    net = Net(path)
    mixed = net.Add(net.MatMul(net.input([1, 4], "audio"), net.weights(4, 4)), net.input([1, 4], "state"))
    net.Tanh(mixed)
    net.nodes[-1].output[0] = "next"
    net.save("next")


def write_stand_ins(folder):
    rng = np.random.default_rng(0)
    (folder / "photos").mkdir()
    for name in ("cat.jpg", "photo.png", *(f"photos/{index}.png" for index in range(24))):
        pixels = rng.integers(64, size=(16, 20, 3)) + rng.integers(192, size=3)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
    for name, write in {
        "model": _classifier,
        "cnv": _binary,
        "minilm": _sentence_encoder,
        "vad": _stream,
    }.items():
        write(folder / f"{name}.onnx")
    if importlib.util.find_spec("tflite_micro"):
        _tflite_classifier(folder / "model.tflite")
    intone.quantize(folder / "model.onnx", folder / "photos").save(folder / "model.intone")
    for name in ("resnet18", "net", "cifar", "digits"):
        for suffix in ("onnx", "intone"):
            shutil.copy(folder / f"model.{suffix}", folder / f"{name}.{suffix}")
    intone.quantize(folder / "minilm.onnx", variables()["sentences"]).save(folder / "minilm.intone")
    write_folder(folder / "SmolLM2-135M-Instruct")
    (folder / "calibration.txt").write_text(TEXT[:900], "utf-8")
    (folder / "other.txt").write_text(TEXT[-300:], "utf-8")
    intone.quantize(folder / "SmolLM2-135M-Instruct", [TEXT[:900]], context=64).save(folder / "smol.intone")
    np.savez(folder / "samples.npz", image=variables()["samples"])
    (folder / "input.bin").write_bytes(bytes(3 * _SIZE**2))


class _Reader(CalibrationDataReader):
    def __init__(self, images):
        self._rest = ({"image": x[None]} for x in images)

    def get_next(self):
        return next(self._rest, None)


def variables():
    """What the examples in Python take for granted."""
    rng = np.random.default_rng(0)
    images = rng.random((24, 3, _SIZE, _SIZE), np.float32)
    sentences = [{"input_ids": rng.integers(9, size=(1, count))} for count in (3, 5, 40)]
    return {
        "intone": intone,
        **dict.fromkeys(("samples", "calibration"), images),
        "x": images[:1],
        "reader": _Reader(images),
        "mean": np.full(3, 0.5),
        "std": np.full(3, 0.25),
        "frame": rng.integers(256, size=(_SIZE, _SIZE, 3), dtype=np.uint8),
        "sentences": sentences,
        "batch": sentences[0],
        "frames": [{"audio": x} for x in rng.random((8, 1, 4), np.float32)],
        "zeros": np.zeros((1, 4), np.float32),
        "audio_codes": np.ones((2, 1, 4), np.uint8),
    }
