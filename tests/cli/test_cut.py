import re

import numpy as np
import onnx
import pytest

import intone
from intone import IntoneError
from intone.importers.onnx.runtime import float_session

from support.commands import cli, command_line
from support.transformers import encoder, padded, sentences


def picker(net):
    """Two branches meet in a tail whose output size depends on the data, and which reads an input too."""
    x, gain = net.input([1, 8]), net.input([1, 1], "gain")
    hidden = net.Relu(net.MatMul(x, net.weights(8, 16)), name="relu")
    scores, values = (net.MatMul(hidden, net.weights(16, 12), name=name) for name in ("scores", "values"))
    chosen = net.Compress(net.Mul(values, gain), net.Reshape(net.Greater(scores, 0.0), [12]), axis=1)
    return hidden, scores, values, chosen


@pytest.mark.parametrize("batch", ["batch", 4])
def test_a_classifier_with_a_float_head(net, tmp_path, monkeypatch, capsys, batch):
    monkeypatch.chdir(tmp_path)
    run = command_line(capsys)
    pooled = net.GlobalAveragePool(net.conv(net.input([batch, 3, 12, 12]), 3, 8))
    features = net.Reshape(pooled, net.Abs([0, 8]))  # whose shape ONNX cannot infer
    scores = net.Reshape(net.Gemm(features, net.normal(8, 10), net.normal(10)), [4 if batch == 4 else -1, 10])
    net.save(output := net.Softmax(scores))
    x = net.normal(24, 3, 12, 12).astype("f4") + net.normal(24, 3, 1, 1).astype("f4")
    expected = np.concatenate([net.run({"x": four})[output] for four in np.split(x, 6)])
    np.savez("data.npz", x=x, labels=expected.argmax(1))

    run(f"quantize model.onnx --data data.npz --cut {features} --tail tail.onnx")
    body, tail = intone.load("model.intone"), onnx.load("tail.onnx")
    assert [port.name for port in body.outputs] == [features]
    assert [node.op_type for node in tail.graph.node] == ["Gemm", "Reshape", "Softmax"]
    assert len(tail.graph.initializer) == 3

    run("run model.intone data.npz --tail tail.onnx -o out.npz")
    session = float_session(tmp_path / "tail.onnx", "the tail", 1)
    by_hand = [session.run(None, intone.Session(body).run(four))[0] for four in np.split(x, 6)]
    np.testing.assert_allclose(np.load("out.npz")[output], np.concatenate(by_hand), atol=1e-6)
    np.testing.assert_allclose(np.load("out.npz")[output], expected, atol=0.02)
    assert run("run model.intone data.npz --tail tail.onnx --json")[0]["top"][0][0] == expected[0].argmax()

    line = "eval model.intone --against model.onnx --data data.npz --json"
    joined = run(f"{line} --tail tail.onnx")
    noise = np.square(np.concatenate(by_hand) - expected).sum()
    assert joined["sqnr"] == {
        output: pytest.approx(10 * np.log10(np.square(expected).sum() / noise), abs=0.1)
    }
    assert joined["float_accuracy"] == 100
    alone = run(line)
    assert alone["sqnr"][features] > 25 and alone["agreement"] is None

    tail.graph.node[0].attribute.append(onnx.helper.make_attribute("alpha", -1.0))
    onnx.save(tail, "edited.onnx")
    assert run(f"{line} --tail edited.onnx")["agreement"] < 50
    assert "not this model's tail" in run(f"{line[:-7]} --tail model.onnx", status=2)


def test_the_error_for_an_unsupported_node_gives_the_cut_that_works(net, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    *_, chosen = picker(net)
    net.save(chosen)
    samples = net.samples(40)
    np.savez("data.npz", **{name: np.concatenate([own[name] for own in samples]) for name in samples[0]})
    words = ["quantize", "model.onnx", "--data", "data.npz"]
    cli(capsys, *words, *re.search(r"--cut \S+ --tail tail.onnx", cli(capsys, *words, status=2))[0].split())
    assert [node.op_type for node in onnx.load("tail.onnx").graph.node] == ["Compress"]


def test_a_tail_with_several_inputs_and_a_varying_output(net, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hidden, scores, values, chosen = picker(net)
    samples = net.samples(40)
    np.savez("data.npz", **{name: np.concatenate([own[name] for own in samples]) for name in samples[0]})
    model = intone.quantize(net.save(chosen, hidden), samples, cut=[scores, values], tail="t.onnx")
    assert [port.name for port in model.outputs] == [scores, values, hidden]
    assert {value.name for value in onnx.load("t.onnx").graph.input} == {scores, values, hidden, "gain"}
    model.save("m.intone")
    cli(capsys, "run", "m.intone", "data.npz", "--tail", "t.onnx", "-o", "out.npz")
    saved, expected = np.load("out.npz"), [net.run(own) for own in samples]
    alike = saved[f"{chosen}.count"] == [own[chosen].shape[1] for own in expected]
    assert alike.mean() > 0.8 and len(set(saved[f"{chosen}.count"])) > 2
    for row, own in zip(saved[chosen][alike], np.array(expected)[alike], strict=True):
        np.testing.assert_allclose(row[: own[chosen].size], own[chosen][0], atol=0.1)
    result = intone.evaluate(model, net.path, samples, tail="t.onnx")
    assert min(result.sqnr[chosen], result.sqnr[hidden]) > 30
    assert result.other_counts.get(chosen, 0) == (~alike).sum()


def test_wrong_cuts_are_explained_before_any_file_is_written(net, tmp_path):
    hidden, scores, values, chosen = picker(net)
    net.save(chosen)
    tail = tmp_path / "tail.onnx"
    for options, message in [
        (
            {"cut": scores, "tail": tail},
            f"also reads '{hidden}'.*--cut {scores},{hidden}|--cut {hidden},{scores}",
        ),
        ({"cut": "scores"}, f'is a node. Name its output "{scores}", or its inputs "{hidden}"'),
        ({"cut": scores + "0"}, f'no tensor.*Did you mean "{scores}"'),
        ({"cut": "x"}, "is an input"),
        ({"cut": [1.5]}, "the name of a tensor"),
        ({"tail": tail}, "needs the option cut"),
        ({"cut": [scores, values], "tail": net.path}, "also reads it"),
        ({"cut": [scores, values], "tail": tail}, "no calibration samples"),
    ]:
        with pytest.raises(IntoneError, match=message):
            intone.quantize(net.path, None, **options)
    assert list(tmp_path.iterdir()) == [net.path]


def test_a_tail_is_judged_without_padding(net, tmp_path):
    """This tail only passes the tokens on, so it must have the body's figure."""
    y = net.Neg(body := encoder(net))
    samples = [padded(sentence, 16) for sentence in sentences([3, 4, 5, 6] * 4)]
    model = net.quantize(y, samples=samples, cut=[body], tail=tmp_path / "tail.onnx")
    joined = intone.evaluate(model, net.path, samples, tail=tmp_path / "tail.onnx")
    assert joined.sqnr[y] == pytest.approx(intone.evaluate(model, net.path, samples).sqnr[body])


def test_a_map_of_probabilities_goes_to_the_tail(net, tmp_path):
    shares = net.Softmax(net.MatMul(net.input(["batch", 4]), net.normal(4, 2)))
    model = onnx.load(net.save(net.ZipMap(shares, domain="ai.onnx.ml", classlabels_int64s=[0, 1])))
    row = onnx.helper.make_map_type_proto(onnx.TensorProto.INT64, onnx.helper.make_tensor_type_proto(1, None))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_sequence_type_proto(row))
    onnx.save(model, net.path)
    intone.quantize(net.path, net.samples(), cut=[shares], tail=tmp_path / "tail.onnx")
    tail = float_session(tmp_path / "tail.onnx", "the tail", 1)
    assert tail.run(None, {shares: np.float32([[0.25, 0.75]])}) == [[{0: 0.25, 1: 0.75}]]
