"""Integer ONNX and QDQ, under ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import intone
from intone.core.dims import symbol
from intone.export import export
from intone.importers.onnx.runtime import float_session
from intone.ir import Program, Value, interpret, ops

from support.models import KINDS, STEPS, frames, lstm, small_model
from support.networks import Net, residual_network
from support.programs import as_model, model_of, requantize, samples, variable
from support.random_programs import random_program
from support.transformers import encoder, sentences


def check(model, path, feeds=None):
    export(model, "onnx", path)
    onnx.checker.check_model(path, full_check=True)
    session = float_session(path, "the export", 1)
    for codes in feeds or samples(model.program, 0):
        for got, want in zip(session.run(None, codes), interpret(model.program, codes).values(), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("seed", range(120))
def test_random_programs_keep_their_bits(seed, tmp_path):
    check(as_model(random_program(seed)), tmp_path / "m.onnx")


@pytest.mark.parametrize("kind", KINDS)
def test_models_keep_their_bits_and_have_no_float(kind, tmp_path):
    model = small_model(kind)
    check(model, tmp_path / "m.onnx")
    saved = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "m.onnx"), strict_mode=True)
    graph = saved.graph
    types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    names = {TensorProto.DataType.Name(own) for own in types | {x.data_type for x in graph.initializer}}
    assert all("INT" in name or name == "BOOL" for name in names)
    assert {node.domain for node in graph.node} == {""}
    encodings, port = json.loads(saved.metadata_props[0].value), model.outputs[0]
    assert encodings["outputs"][port.name]["scale"] == port.encoding.scale.ravel().tolist()


def test_the_weak_spots_of_onnx_runtime(tmp_path):
    x, wide = variable("x", [1, 64]), variable("wide", [4, 37], -(2**55), 2**55)
    close = variable("close", [4, 37], 2**31 - 9, 2**31 + 9)
    positive = Value(ops.Max(), wide, ops.constant(0, 2))
    model = model_of(
        Value(ops.MatMul(), x, ops.constant(np.full((64, 16), 127))),
        Value(ops.Div(), wide, ops.constant(7, 2)),
        Value(ops.Isqrt(), Value(ops.Mul(), positive, ops.constant(255, 2))),
        Value(ops.BitLength(), positive),
        *(
            Value(ops.Reduce(kind, axes), own)
            for kind in ("sum", "max", "min")
            for axes in ((0,), (1,), (0, 1))
            for own in (wide, close)
        ),
        *(
            Value(op, close, Value(ops.Slice((3, 0), (4, 37), (-1, 1)), close))
            for op in (ops.Min(), ops.Max())
        ),
    )
    check(model, tmp_path / "m.onnx")


@pytest.mark.parametrize("ties", ["up", "even", "away"])
def test_ties_and_negative_numbers_round_alike(ties, tmp_path):
    model = model_of(Value(requantize(shift=2, ties=ties), variable("x", [41], -20, 20)))
    check(model, tmp_path / "m.onnx", [{"x": np.arange(-20, 21, dtype=np.int8)}])


def test_a_sum_too_long_for_bytes(tmp_path):
    x = variable("x", [1, 70_000])
    check(model_of(Value(ops.MatMul(), x, ops.constant(np.full((70_000, 2), -128)))), tmp_path / "m.onnx")


def test_open_axes_backwards_and_names_that_collide(tmp_path):
    length = symbol("n", 6)
    x = variable("t0", [length, 2])
    backwards = Value(ops.Slice((length - 1, 0), (length, 2), (-1, 1)), x)
    outputs = {
        "t1": backwards,
        "t0": x,
        '"\n*/ 名': Value(ops.Concat(0), x, backwards),
        "k": ops.constant([5]),
    }
    check(as_model(Program.computing(outputs, [])), tmp_path / "m.onnx")


def as_qdq(net, model):
    """Its notes and its graph, and a net that runs it."""
    other = Net(net.path.with_name("qdq.onnx"))
    notes = export(model, "qdq", other.path, against=net.path).notes
    onnx.checker.check_model(other.path, full_check=True)
    return " ".join(notes), onnx.load(other.path).graph, other


def unfused_sqnr(net, path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, original = onnxruntime.InferenceSession(path, options), float_session(net.path, "the model", 1)
    want, got = (
        np.concatenate([own.run(None, x)[0].ravel() for x in net.calibration]) for own in (original, session)
    )
    return 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())


@pytest.mark.parametrize(
    "options", [{}, {"balance": False}, {"weight_bits": 4}, {"activation_bits": 5}], ids=str
)
def test_qdq_is_as_accurate_as_the_program(options, net):
    model = net.quantize(residual_network(net), samples=None, **options)
    notes, graph, other = as_qdq(net, model)
    assert abs(unfused_sqnr(net, other.path) - net.sqnr(model)) < 1
    assert "not exact" in notes
    makers, constants = {n.output[0]: n.op_type for n in graph.node}, {x.name: x for x in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert len(products) == 7
    assert {makers[name] for node in products for name in node.input} == {"DequantizeLinear"}
    assert not any(constants[n.input[1]].dims for n in graph.node if n.op_type == "QuantizeLinear")
    assert ("Mul" in makers.values()) == ("float Mul" in notes) == options.get("balance", True)


def test_qdq_keeps_the_codes_of_normalised_pixels(net):
    mean, std = np.reshape([0.485, 0.3, 0.7], (1, 3, 1, 1)), np.reshape([0.229, 0.2, 0.3], (1, 3, 1, 1))
    photos = [
        {"x": ((net.rng.integers(0, 256, (1, 3, 6, 6)) / 255 - mean) / std).astype("f")} for _ in range(99)
    ]
    model = net.quantize(net.conv(net.input([1, 3, 6, 6]), 3, 4), samples=photos)
    assert (model.inputs[0].encoding.zero_point % 1).any()
    notes, _, other = as_qdq(net, model)
    assert "weights of" not in notes
    assert abs(unfused_sqnr(net, other.path) - net.sqnr(model)) < 1


def test_qdq_of_a_transformer_keeps_its_length_open_and_says_what_it_lacks(net):
    model = net.quantize(encoder(net), samples=sentences([3, 9, 16, 12, 5, 16]))
    notes, _, other = as_qdq(net, model)
    assert unfused_sqnr(net, other.path) > net.sqnr(model) - 1
    assert "tables" in notes


def test_qdq_keeps_grouped_weights_in_float_and_says_so(net):
    y = net.Gemm(net.input([1, 32]), net.weights(32, 8), name="head")
    model = net.quantize(y, granularity=8)
    notes, _, other = as_qdq(net, model)
    assert '1 of the nodes, from "head"' in notes
    assert unfused_sqnr(net, other.path) > net.sqnr(model) - 1


def test_qdq_of_a_decoder(net):
    x = net.Relu(net.ConvTranspose(net.input([1, 3, 5, 5]), net.weights(3, 6, 4, 4), strides=[2, 2]))
    x = net.conv(net.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), 6, 4)
    model = net.quantize(net.TopK(net.Sigmoid(x), [3], outputs=2)[0])
    notes, _, other = as_qdq(net, model)
    assert abs(unfused_sqnr(net, other.path) - net.sqnr(model)) < 1
    assert "weights of" not in notes


def test_qdq_refuses_a_recurrence(net):
    with pytest.raises(intone.IntoneError, match=r'cannot write node "lstm0" \(LSTM\)'):
        as_qdq(net, net.quantize(lstm(net), samples=frames(), shapes=STEPS))


def test_qdq_refuses_another_model(net, tmp_path):
    model, other = net.quantize(residual_network(net)), Net(tmp_path / "other.onnx")
    other.rng = np.random.default_rng(1)
    other.save(residual_network(other))
    with pytest.raises(intone.IntoneError, match=r"not the model that was quantized.*other weights"):
        export(model, "qdq", tmp_path / "qdq.onnx", against=other.path)
    assert not (tmp_path / "qdq.onnx").exists()
