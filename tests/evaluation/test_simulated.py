"""The simulation that is read back from a program, against that program."""

import numpy as np
import pytest

import intone
from intone.evaluation.compare import samples_of
from intone.evaluation.sensitivity import sensitivity
from intone.evaluation.simulated import Simulated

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
    ],
)
def test_it_has_the_errors_of_the_program(net, build, options):
    model = net.quantize(build(net), samples=sentences([8] * 8) if build is encoder else None, **options)
    simulated, session = Simulated.of(model, net.path), intone.Session(model, backend="reference")
    simulation, y, errors = simulated.simulation(simulated.sources), simulated.graph.outputs[0], []
    for sample in samples_of(model, net.calibration[:8]):
        part, exact = simulated.exact(sample)
        own = simulation.rerun(simulated.graph.nodes, part, exact, [y.tensor])[y.tensor]
        errors.append([(x - exact[y.tensor]).ravel() for x in (own, session.run(sample.arrays)[y.name])])
    simulated_errors, real_errors = np.concatenate(errors, 1)
    assert simulated_errors.std() == pytest.approx(real_errors.std(), rel=0.15)
    assert np.corrcoef(simulated_errors, real_errors)[0, 1] > 0.7
    assert not simulated.left_out
    assert {own.bits for own in simulated.sources if own.kind == "weights"} == {options["weight_bits"]}


def test_a_rounding_for_one_reader_is_not_taken_for_that_of_a_tensor(net):
    """The product's requantize rises through the slice, and would clip the loud half."""
    x = net.Mul(net.input([1, 8, 8]), np.r_[np.ones(4), np.full(4, 50)][None, :, None])
    x = net.Abs(x)
    model = net.quantize(
        net.MatMul(net.Slice(x, [0], [4], [1]), net.weights(8, 3)), net.ReduceMax(x, axes=[2])
    )
    probes = list(samples_of(model, net.calibration))
    assert sum(effect.noise for effect in sensitivity(Simulated.of(model, net.path), probes)) < 1e-3


def test_it_names_the_weights_that_it_lacks(net):
    model = net.quantize(lstm(net), samples=frames()[:1] * 2)
    assert [name[:4] for name in Simulated.of(model, net.path).left_out] == ["lstm"]


def test_a_source_has_the_noise_that_theory_gives(net):
    """Even noise of one step, beside an even signal of 16 steps. The layer after it halves both."""
    y = net.MatMul(net.input([1, 64, 16]), np.eye(16) / 2, name="layer")
    samples = [{"x": net.rng.uniform(0, 15, (1, 64, 16)).astype("f4")} for _ in range(8)]
    model = net.quantize(y, samples=samples, activation_bits=4, calibrator="minmax", balance=False)
    effects = sensitivity(Simulated.of(model, net.path), list(samples_of(model, samples)))
    noise = {effect.source.kind: effect.noise for effect in effects}
    assert noise["input"] == pytest.approx((1 / 12) / (15**2 / 3), rel=0.1)
    assert noise["weights"] < noise["input"] / 50
