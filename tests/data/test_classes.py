"""Samples are scored against the right classes, or against none."""

import itertools

import numpy as np
import pytest

import intone
from intone.evaluation.samples import class_count

from support.commands import command_line

TEN = [f"class{number}" for number in range(1, 11)]
DIGITS = [str(number) for number in range(10)]
WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "owl", "yak"]


def numbered(names, without=()):
    return {name: number for number, name in enumerate(names) if name not in without}


@pytest.fixture
def accuracy(net, tmp_path):
    """Of a model that is always right, where each subfolder holds the class given for it, or noise."""
    net.save(net.MatMul(net.input(["n", 12]), np.eye(12, 10)))

    def write(folder, classes):
        for name, number in classes.items():
            (folder / name).mkdir(parents=True)
            np.save(folder / name / "a.npy", net.rng.random((6, 12)) + 2 * (np.arange(12) == number))
        return folder

    def accuracy(calibration, test):
        model = intone.quantize(net.path, write(tmp_path / "calibration", calibration))
        return intone.evaluate(model, net.path, write(tmp_path / "test", test)).accuracy, model.classes

    return accuracy


@pytest.mark.parametrize(
    "folders",
    [
        numbered(TEN),
        numbered(sorted(TEN)),
        numbered(TEN, ["class2"]),
        numbered(sorted(TEN), ["class2"]),
        numbered([*DIGITS[1:], "10"]),
        numbered(sorted([*DIGITS[1:], "10"])),
        numbered([*DIGITS[1:], "10"], ["10"]),
        numbered(DIGITS, ["0"]),
        numbered(DIGITS, ["0"]) | {"misc": None},
        numbered(DIGITS) | {"misc": None},
        numbered([f"{number:03}" for number in range(1, 11)], ["001"]),
        numbered([f"{number}_{word}" for number, word in enumerate(WORDS, 1)]),
        numbered([f"{5 * number} km" for number in range(1, 11)]),
    ],
    ids=" ".join,
)
def test_numbers_in_the_names_of_folders(accuracy, folders):
    assert accuracy(folders, folders) == (100, ())


@pytest.mark.parametrize("names", [WORDS, [f"{number:02}" for number in range(1, 11)]])
def test_a_class_is_missing_and_a_stray_is_there(accuracy, names, caplog):
    test = numbered([name.upper() for name in names], [names[1].upper()]) | {"misc": None}
    assert accuracy(numbered(names), test) == (100, tuple(names))
    assert "count for no accuracy: misc." in caplog.text


@pytest.mark.parametrize(
    "folders",
    [
        numbered(WORDS, ["bee"]),
        numbered(WORDS, ["bee"]) | {"misc": None},
        numbered(WORDS[::-1]),
        dict.fromkeys(TEN),
        {"user0": None, "user1": None},
    ],
    ids=" ".join,
)
def test_folders_of_unknown_classes_are_not_scored(accuracy, folders, caplog):
    assert accuracy(folders, folders)[0] is None
    assert "Name each by its class number, from 0 to 9" in caplog.text


@pytest.mark.parametrize("names", [WORDS, DIGITS])
def test_a_model_that_confuses_classes_is_scored(accuracy, names):
    assert accuracy(numbered(names), numbered(names) | {names[3]: 2})[0] == 90


def test_a_files_labels_hold_in_any_subfolder(net, tmp_path):
    model = net.quantize(net.MatMul(net.input([1, 3]), np.eye(3, 2)))
    (tmp_path / "data" / "monday").mkdir(parents=True)
    np.savez(tmp_path / "data" / "monday" / "a.npz", x=np.eye(2, 3), y=[0, 1])
    assert intone.evaluate(model, net.path, tmp_path / "data").accuracy == 100


def test_folders_are_numbered_by_the_tails_answers(net, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run, hidden = command_line(capsys), net.Relu(net.input([1, 4]))
    net.save(net.MatMul(hidden, np.eye(4)[:, ::-1]))
    for name, row in (("1", 3), ("2", 2), ("3", 1)):
        (tmp_path / "data" / name).mkdir(parents=True)
        np.save(f"data/{name}/a.npy", np.eye(4)[row])
    run(f"quantize model.onnx --data data --cut {hidden} --tail tail.onnx")
    assert (
        run("eval model.intone --against model.onnx --data data --tail tail.onnx --json")["accuracy"] == 100
    )


def dense(net, *sizes):
    x = net.input([1, sizes[0]])
    for shape in itertools.pairwise(sizes):
        x = net.MatMul(net.Relu(x), net.weights(*shape))
    return x


def named(net, x, name):
    assert net.nodes[-1].output == [x]
    net.nodes[-1].output[0] = name
    return name


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda net: dense(net, 16, 4, 16), None),
        (lambda net: net.Sigmoid(dense(net, 16, 4, 16)), None),
        (lambda net: net.Conv(net.input([1, 1, 16]), net.weights(1, 1, 3), pads=[1, 1]), None),
        (lambda net: named(net, dense(net, 8, 16, 8), "reconstruction"), None),
        (lambda net: named(net, dense(net, 8, 3), "variable"), None),
        (lambda net: dense(net, 4, 16, 4), 4),
        (lambda net: dense(net, 16, 4, 10), 10),
        (lambda net: net.Softmax(dense(net, 16, 4, 16)), 16),
        (lambda net: named(net, dense(net, 16, 4, 16), "logits"), 16),
    ],
)
def test_reconstructions_and_regressions_have_no_classes(net, build, count):
    assert class_count(net.quantize(build(net))) == count
