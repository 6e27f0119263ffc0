"""LSTM, GRU and RNN, loops, and streams that run on codes alone."""

import numpy as np
import onnx
import pytest
from onnx import helper

import intone
from intone import IntoneError, Session
from intone.errors import VerificationError
from intone.graph import ops as real
from intone.importers.onnx.runtime import float_session
from intone.ir import Value, ops
from intone.ir.program import in_order
from intone.lowering.rules import recurrent

from support.networks import Net, assert_same_bits, values_of
from support.programs import variable

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(net, op, x, *rest, size=6, **attributes):
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * size
    weights = (
        net.normal(count, rows, 5) / 2,
        net.normal(count, rows, size) / 4,
        net.normal(count, 2 * rows) / 2,
    )
    return getattr(net, op)(x, *weights, *rest, hidden_size=size, outputs=2 + (op == "LSTM"), **attributes)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_any_length_and_any_batch(net, op, direction, tmp_path):
    outputs = layer(net, op, net.input(["steps", "batch", 5]), direction=direction)
    samples = [{"x": net.normal(steps, 1, 5).astype("f4")} for steps in range(3, 20)]
    net.quantize(*outputs, samples=samples, shapes={"x": ("steps<=40", "batch", 5)}).save(tmp_path / "model")
    model = intone.load(tmp_path / "model")
    others = [{"x": net.normal(steps, 3, 5).astype("f4").clip(-2, 2)} for steps in (1, 2, 23, 40)]
    assert min(net.sqnr(model, [feed]) for feed in others) > 33
    assert len(values_of(model, ops.Scan)) == 1 + (direction == "bidirectional")
    if direction == "bidirectional":
        assert_same_bits(model, others[2], (None, "portable"))


@pytest.mark.parametrize("steps", [1, 9])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1}),
        (
            "GRU",
            {"activations": ["HardSigmoid", "Tanh"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 1.5, "direction": "bidirectional"}),
    ],
    ids=str,
)
def test_attributes_first_states_and_peepholes(net, op, attributes, steps):
    count = 1 + ("direction" in attributes)
    firsts = [net.input([count, 2, 6], name) for name in "hc"[: 1 + (op == "LSTM")]]
    outputs = layer(
        net,
        op,
        net.input([steps, 2, 5]),
        "",
        *firsts,
        *[net.normal(count, 18) / 2] * (op == "LSTM"),
        **attributes,
    )
    assert net.sqnr(net.quantize(*outputs, weight_bits=16, activation_bits=16)) > 60


@pytest.mark.parametrize("op", GATES)
def test_sequence_lengths(net, op):
    outputs = layer(
        net, op, net.input([7, "batch", 5]), net.input(["batch"], "n", "int32"), direction="bidirectional"
    )
    samples = [
        {"x": net.normal(7, 2, 5).astype("f4"), "n": np.array([1 + n % 7, 7], np.int32)} for n in range(14)
    ]
    assert net.sqnr(net.quantize(*outputs, samples=samples)) > 35


def test_the_batch_may_come_first(net, tmp_path):
    other = Net(tmp_path / "other.onnx")
    y, last = layer(other, "GRU", other.Transpose(other.input(["batch", 4, 5]), perm=[1, 0, 2]))
    other.save(other.Transpose(y, perm=[2, 0, 1, 3]), other.Transpose(last, perm=[1, 0, 2]))
    model = net.quantize(*layer(net, "GRU", net.input(["batch", 4, 5]), layout=1))
    assert other.sqnr(model, net.calibration) > 35


def growing(net, steps, *firsts):
    """Its gates are open, and its cell takes in a half at each step."""
    biases = np.r_[12, 0, 12, np.arctanh(0.5), 0, 0, 0, 0][None]
    return net.LSTM(
        net.input([steps, 1, 1]),
        np.full((1, 4, 1), 1e-3),
        np.zeros((1, 4, 1)),
        biases,
        "",
        *firsts,
        hidden_size=1,
        outputs=3,
    )


def test_a_cell_that_grows_for_500_steps(net):
    y, _, c = growing(net, 500)
    got, want = Session(net.quantize(y, c)).run(net.calibration[0]), net.run(net.calibration[0])
    assert want[c].item() > 240
    np.testing.assert_allclose(got[y], want[y], atol=1e-3)
    np.testing.assert_allclose(got[c], want[c], rtol=1e-3)


@pytest.mark.parametrize("with_states", [False, True])
def test_a_stream_runs_on_its_own_codes(net, with_states):
    _, h, c = growing(net, 1, net.input([1, 1, 1], "h"), net.input([1, 1, 1], "c"))
    states, frames = dict.fromkeys("hc", np.zeros((1, 1, 1), "f4")), net.normal(500, 1, 1, 1).astype("f4")
    samples = [{"x": x} | (states if with_states else {}) for x in frames[:100]]
    model = net.quantize(h, c, samples=samples, state={h: "h", c: "c"})
    session, codes = Session(model), model.encode({"x": frames[0]} | states)
    original = float_session(net.path, "the test's model", 1)
    for x in frames:
        results = session.run_integer(codes | {"x": model.encode({"x": x} | states)["x"]})
        codes, states = (
            {"h": results[h], "c": results[c]},
            dict(zip("hc", original.run(None, {"x": x} | states), strict=True)),
        )
        np.testing.assert_allclose(
            list(model.decode(results).values()), list(states.values()), rtol=2e-3, atol=1e-3
        )
    assert states["c"] > 240


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"nothing": "h"}, 'no output "nothing"'),
        ({"t0_1": "k"}, 'no input "k"'),
        ({"t0_0": "h"}, "one fixed shape"),
        ({"t0_1": 3}, "name of an input"),
    ],
)
def test_bad_states(net, state, message):
    with pytest.raises(IntoneError, match=message):
        net.quantize(*layer(net, "GRU", net.input([1, 1, 5]), "", net.input([1, 1, 6], "h")), state=state)


@pytest.mark.parametrize(("name", "bound"), [("Sigmoid", 4e-6), ("Tanh", 2.5e-5), ("HardSigmoid", 1e-6)])
def test_the_error_of_a_gate_at_every_code(name, bound):
    codes, function = np.arange((2 * recurrent.FARTHEST << recurrent.SUM_BITS) + 1), getattr(real, name)()
    got = recurrent.gate_table(function).evaluate([codes], codes.shape) / 2**recurrent.GATE_BITS
    assert np.abs(got - function.of(codes / 2**recurrent.SUM_BITS - recurrent.FARTHEST)).max() <= bound


def test_a_step_must_keep_the_range_of_its_state():
    x, state = variable("x", [1, 2], 0, 1), variable("state", [1, 2], 0, 100)
    scan = ops.Scan(in_order([x, state, Value(ops.Add(), x, state)]), (2,))
    with pytest.raises(VerificationError, match=r"\[0, 101\] is not within the \[0, 100\]"):
        Value(scan, variable("xs", [5, 2], 0, 1), ops.constant([[0, 0]]))


def body(net, inputs, outputs):
    def infos(names):
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in names.items()]

    nodes, net.nodes = net.nodes, []
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [f"inner_{name}" if name.startswith("t") else name for name in names]
    outputs = {f"inner_{name}": kind for name, kind in outputs.items()}
    return helper.make_graph(nodes, "body", infos(inputs), infos(outputs), [net.initializers.pop()])


def test_a_loop_of_constant_length(net):
    x, kinds = net.input([3, 4]), onnx.TensorProto
    after = net.Tanh(net.Add(net.MatMul("state", net.normal(4, 4)), net.Gather(x, "step")))
    inputs = {"step": kinds.INT64, "go": kinds.BOOL, "state": kinds.FLOAT}
    graph = body(
        net, inputs, {net.Identity("go"): kinds.BOOL, after: kinds.FLOAT, net.Neg(after): kinds.FLOAT}
    )
    graph.input[0].type.tensor_type.shape.SetInParent()
    graph.input[1].type.tensor_type.shape.SetInParent()
    assert net.sqnr(net.quantize(*net.Loop(3, True, np.ones((1, 4)), body=graph, outputs=2))) > 30
    with pytest.raises(IntoneError, match="Loop"):
        net.quantize(*net.Loop(net.input([], "n", "int64"), True, np.ones((1, 4)), body=graph, outputs=2))


def test_a_scan_of_constant_length(net):
    after = net.Add(net.Mul("state", 0.5), "row")
    reals = dict.fromkeys(("state", "row"), onnx.TensorProto.FLOAT)
    graph = body(net, reals, dict.fromkeys((after, net.Relu(after)), onnx.TensorProto.FLOAT))
    how = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    outputs = net.Scan(
        net.input([3], "first"), net.input([3, 5]), body=graph, num_scan_inputs=1, outputs=2, **how
    )
    assert net.sqnr(net.quantize(*outputs)) > 60
