"""The commands on models with a state, and with outputs whose sizes vary."""

import json

import numpy as np
import onnx

import intone

from support.commands import cli


def test_a_state_shares_its_encoding(net, tmp_path, capsys):
    y = net.Tanh(net.Add(net.input([1, 4]), net.Mul(net.input([1, 4], "h"), 0.5)))
    np.savez(tmp_path / "data.npz", x=net.normal(30, 4).astype("f4"), h=np.zeros((30, 4), "f4"))
    command = ("quantize", net.save(y), "--data", tmp_path / "data.npz", "--state")
    cli(capsys, *command, f"{y}=h")
    model = intone.load(tmp_path / "model.intone")
    assert str(model.outputs[0].encoding) == str(model.inputs[1].encoding)
    assert "--state h_next=h" in cli(capsys, *command, "h", status=2)


def test_detections_are_saved_and_compared_whatever_their_number(net, tmp_path, capsys):
    inputs = net.input([1, 20, 4], "boxes"), net.input([1, 1, 20], "scores")
    y = net.NonMaxSuppression(*inputs, [20], [0.3137], [0.41])
    original = onnx.load(net.save(y))
    original.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(original, net.path)
    boxes, scores = net.rng.integers(0, 30, (6, 20, 4)).astype("f4"), net.rng.integers(0, 9, (6, 1, 20)) / 8
    scores[0] = 0
    data, model = tmp_path / "data.npz", tmp_path / "model.intone"
    np.savez(data, boxes=boxes[:, None], scores=scores[:, None].astype("f4"))
    cli(capsys, "quantize", net.path, "--data", data)

    cli(capsys, "run", model, data, "-o", tmp_path / "y.npz")
    assert f"{y} [0, 3]" in cli(capsys, "run", model, data)
    saved = np.load(tmp_path / "y.npz")
    for index, (rows, count) in enumerate(zip(saved[y], saved[f"{y}.count"], strict=True)):
        feed = {"boxes": boxes[index, None], "scores": scores[index, None].astype("f4")}
        np.testing.assert_array_equal(rows[:count], net.run(feed)[y])

    scores[0, 0, 0] = 0.41 + 1e-6  # these two have one code, on both sides of the floor
    scores[1] = 0
    scores[1, 0, 0] = 0.41 - 1e-6
    np.savez(data, boxes=boxes[:, None], scores=scores[:, None].astype("f4"))
    figures = json.loads(cli(capsys, "eval", model, "--against", net.path, "--data", data, "--json"))
    assert figures["other_counts"] == {y: 1}
    assert figures["sqnr"][y] > 100
    assert "cannot write node" in cli(
        capsys, "export", model, "--to", "qdq", "--against", net.path, "-o", tmp_path / "q", status=2
    )
