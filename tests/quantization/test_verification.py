"""What `quantize` does about a program that does not follow its original."""

import numpy as np
import pytest

import intone
from intone import IntoneError
from intone.graph import ops
from intone.lowering.builder import Quantized
from intone.lowering.registry import RULES
from intone.quantization.pipeline import quantize_file


def hopeless(net):
    """One table for all columns cannot serve the small ones."""
    sizes = np.logspace(-5, 5, 6)
    x = net.Abs(net.Mul(net.MatMul(net.input([1, 6]), np.eye(6), name="before"), sizes), name="magnitude")
    return net.MatMul(net.Div(x, sizes, name="rescaled"), net.normal(6, 3), name="after")


@pytest.mark.parametrize("options", [{}, {"rounding": "nearest"}])
def test_noise_is_an_error_that_names_the_node(net, options):
    with pytest.raises(IntoneError, match=r'does not work in integers.*at node "rescaled"'):
        net.quantize(hopeless(net), **options)


def test_widths_that_the_user_chose_stand(net, caplog):
    model = net.quantize(net.MatMul(net.input([1, 8]), net.normal(8, 8)), activation_bits=2)
    assert model.program.inputs["x"].range.most == 3
    assert "dB above its noise" in caplog.text


def test_a_fault_in_lowering_is_found(net, monkeypatch):
    """No simulation would see it."""
    monkeypatch.setitem(
        RULES, ops.Clip, lambda build, node, x: Quantized(x.codes, x.encoding.times(np.array([3.0])))
    )
    x = net.Relu(net.MatMul(net.input([1, 8]), net.weights(8, 8)), name="culprit")
    with pytest.raises(IntoneError, match='at node "culprit"'):
        net.quantize(net.MatMul(x, net.weights(8, 4)))


def test_a_fault_in_the_float_graph_is_found(net, monkeypatch):
    monkeypatch.setattr(ops.Tanh, "of", lambda self, x: np.cos(x))
    with pytest.raises(IntoneError, match='at node "culprit"'):
        net.quantize(net.Tanh(net.MatMul(net.input([1, 8]), net.weights(8, 8)), name="culprit"))


def test_wrong_classes_are_found_without_their_scores(net, monkeypatch):
    y = net.ArgMax(net.Tanh(net.MatMul(net.input([1, 8]), net.weights(8, 8))), axis=1)
    net.Cast(y, to=1)
    assert net.sqnr(net.quantize(net.nodes[-1].output[0])) > 10
    monkeypatch.setattr(ops.Tanh, "of", lambda self, x: -x)
    with pytest.raises(IntoneError, match="does not work in integers"):
        net.quantize(net.nodes[-1].output[0])


def test_the_figure_is_from_samples_that_the_weights_were_not_fitted_to(net):
    """Few samples let rounding errors cancel for those alone."""
    path, samples = net.save(net.MatMul(net.input([1, 256]), net.normal(256, 8))), net.samples(48)
    outcome = quantize_file(path, samples, {"weight_bits": 4})
    shown = [compared.sample.arrays for compared in outcome.compared]
    fitted = [x for x in samples if not any(np.array_equal(x["x"], other["x"]) for other in shown)]
    assert (len(shown), len(fitted)) == (7, 41)
    assert net.sqnr(outcome.model, shown) < net.sqnr(outcome.model, fitted) - 1


def test_large_inputs_are_checked_on_fewer_samples(net, monkeypatch):
    """As those of a decoder are, which takes its whole cache and gives one row."""
    monkeypatch.setattr("intone.quantization.verification._INPUT_ELEMENTS", 20 * 256)
    path = net.save(net.MatMul(net.input([1, 256]), net.normal(256, 2)))
    assert len(quantize_file(path, net.samples(30), {}).compared) == 20


def test_lengths_that_no_sample_has_are_checked(net):
    """Only a long sum needs many bits."""
    y = net.Sin(net.ReduceSum(net.MatMul(net.input([1, "n", 2]), net.normal(2, 2) * 2), [1]))
    short = [{"x": net.normal(1, 1 + n % 2, 2).astype("f4")} for n in range(64)]
    model = net.quantize(y, samples=short, shapes={"x": (1, "n<=2000", 2)})
    assert net.sqnr(model, [{"x": net.normal(1, 1900, 2).astype("f4")} for _ in range(16)]) > 20


def test_eval_runs_a_quantized_original_in_its_own_runtime(net, monkeypatch):
    scale, zero = np.float32(0.05), np.int8(0)
    y = net.Tanh(net.DequantizeLinear(net.QuantizeLinear(net.input([1, 8]), scale, zero), scale, zero))
    monkeypatch.setattr(ops.Tanh, "of", lambda self, x: np.cos(x))
    assert intone.evaluate(intone.quantize(net.save(y)), net.path, net.samples()).sqnr[y] < 3
