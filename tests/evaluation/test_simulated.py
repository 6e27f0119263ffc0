"""The simulation of a saved plan, against its program."""

import dataclasses

import numpy as np
import pytest
from onnx import numpy_helper

import intone
from intone.evaluation.compare import samples_of
from intone.evaluation.simulated import Simulated
from intone.graph.executor import forward
from intone.quantization.calibration.padding_mask import chunk_of
from intone.quantization.noise import simulation_of

from support.models import frames, lstm
from support.networks import residual_network
from support.transformers import encoder, sentences


def flattening(net):
    """The layout pass puts the last weights in another order."""
    x = net.Relu(net.conv(net.input([1, 3, 4, 5]), 3, 6))
    return net.Gemm(net.Flatten(x), net.weights(10, 120), transB=1)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (residual_network, {"weight_bits": 4, "activation_bits": 5, "output_bits": 8}),
        (residual_network, {"weight_bits": 3, "granularity": 5, "weight_scheme": "affine"}),
        (flattening, {"weight_bits": 4, "activation_bits": 4, "requantize": "shift"}),
        (encoder, {"weight_bits": 4, "activation_bits": 6}),
        (lstm, {"weight_bits": 4}),
    ],
)
def test_it_has_the_errors_of_the_program(net, build, options, tmp_path):
    samples = sentences([8] * 8) if build is encoder else frames()[:8] if build is lstm else None
    net.quantize(build(net), samples=samples, **options).save(tmp_path / "m.intone")
    model = intone.load(tmp_path / "m.intone")
    assert all(x.codes.data is None for x in (*model.plan.weights.values(), *model.plan.tables.values()))
    simulated, session = Simulated.of(model, net.path), intone.Session(model, backend="reference")
    simulation, graph, errors = simulation_of(simulated.plan, simulated.sources), simulated.graph, []
    for sample in samples_of(model, net.calibration[:8]):
        part, inputs, y = simulated.mask.part(sample), chunk_of(graph, sample), graph.outputs[0]
        exact = forward(graph.nodes, inputs, part.extent, [y.tensor])[y.tensor]
        noisy = simulation.forward(graph.nodes, part, simulation.rounded(inputs), [y.tensor])[y.tensor]
        errors.append([(x - exact).ravel() for x in (noisy, session.run(sample.arrays)[y.name])])
    simulated_errors, real_errors = np.concatenate(errors, 1)
    assert simulated_errors.std() == pytest.approx(real_errors.std(), rel=0.15)
    assert np.corrcoef(simulated_errors, real_errors)[0, 1] > 0.7
    assert {own.bits for own in simulated.sources if own.kind == "weights"} == {options["weight_bits"]}


def test_a_rounding_for_one_reader_is_not_taken_for_that_of_a_tensor(net):
    """The product's requantize rises through the slice, and would clip the loud half."""
    x = net.Mul(net.input([1, 8, 8]), np.r_[np.ones(4), np.full(4, 50)][None, :, None])
    x = net.Abs(x)
    model = net.quantize(
        net.MatMul(net.Slice(x, [0], [4], [1]), net.weights(8, 3)), net.ReduceMax(x, axes=[2])
    )
    probes = list(samples_of(model, net.calibration))
    assert sum(effect.noise for effect in Simulated.of(model, net.path).effects(probes)) < 1e-3


def test_each_source_has_the_noise_that_it_causes_alone(net):
    options = {"weight_bits": 6, "activation_bits": 6, "bias_correction": "none"}
    model = net.quantize(residual_network(net), samples=net.samples(64), **options)
    simulated, probes = Simulated.of(model, net.path), list(samples_of(model, net.calibration))
    effects, graph = simulated.effects(probes), simulated.graph
    with simulated.visitor(probes) as visitor:
        chunks, y = list(visitor.samples.chunks(np.arange(64))), graph.outputs[0].tensor

    def outputs(*sources):
        simulation = simulation_of(simulated.plan, sources)
        return np.concatenate(
            [simulation.forward(graph.nodes, part, simulation.rounded(x), [y])[y] for part, x in chunks]
        )

    exact = outputs()
    alone = np.array([np.square(outputs(x.source) - exact).sum() / np.square(exact).sum() for x in effects])
    ratios = (np.array([effect.noise for effect in effects]) / alone)[alone > alone.sum() / 100]
    assert len(ratios) > 5
    assert np.abs(10 * np.log10(ratios)).max() < 3


def test_another_original_or_a_file_without_a_plan_is_refused(net):
    model = net.quantize(y := net.MatMul(net.input([1, 4]), net.normal(4, 4)))
    with pytest.raises(intone.IntoneError, match=r"format 1.*Quantize the original again"):
        Simulated.of(dataclasses.replace(model, plan=None), net.path)
    net.initializers[0].CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(net.initializers[0]) * np.float32(1.01), "c0")
    )
    with pytest.raises(intone.IntoneError, match="not the model that was quantized"):
        Simulated.of(model, net.save(y))


def test_a_source_has_the_noise_that_theory_gives(net):
    """Even noise of one step, beside an even signal of 16 steps. The layer after it halves both."""
    y = net.MatMul(net.input([1, 64, 16]), np.eye(16) / 2, name="layer")
    samples = [{"x": net.rng.uniform(0, 15, (1, 64, 16)).astype("f4")} for _ in range(8)]
    model = net.quantize(y, samples=samples, activation_bits=4, calibrator="minmax", balance=False)
    effects = Simulated.of(model, net.path).effects(list(samples_of(model, samples)))
    noise = {effect.source.kind: effect.noise for effect in effects}
    assert noise["input"] == pytest.approx((1 / 12) / (15**2 / 3), rel=0.1)
    assert noise["weights"] < noise["input"] / 50
