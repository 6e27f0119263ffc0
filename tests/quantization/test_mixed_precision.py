"""The search for widths."""

import numpy as np
import pytest

from intone.quantization import sensitivity
from intone.quantization.calibration import sample_set
from intone.quantization.mixed_precision import Ladder, Promotion, pruned, search
from intone.quantization.pipeline import quantize_file

from support.networks import Net, products


def test_an_output_that_few_probes_excite_is_measured_on_more_samples(net, monkeypatch):
    """Of the eight probes, one fires strongly and the rest not at all. The other samples fire faintly."""
    monkeypatch.setattr(sample_set, "_PROBE_SAMPLES", (8, 8))  # as for large images
    inputs = [net.input([1, 32, 4], f"x{i}") for i in range(6)]
    y = net.Relu(net.Sum(*(net.MatMul(x, np.full((4, 1), 0.2)) for x in inputs)))
    samples = []
    for position in range(64):
        terms = net.rng.uniform(-10, 10, (1, 32, 24))
        level = 0.05 if position % 8 else -1 if position else 0.5
        terms += level / 0.2 / 24 - terms.mean(-1, keepdims=True)
        samples.append(dict(zip(inputs, np.split(terms.astype("f4"), 6, -1), strict=True)))
    model = net.quantize(y, samples=samples)
    assert net.sqnr(model) > 20
    assert [x.inputs[0].dtype.itemsize for x in products(model)] == [2] * 6


def test_layers_that_made_up_for_noise_are_fitted_again_without_it(net):
    """Rounding quiet audio raises the floor of its spectrum, and the next bias takes that in."""
    x, waves = net.input([1, 64]), np.exp(2j * np.pi * np.outer(np.arange(64), np.arange(1, 32)) / 64)
    real, imaginary = (net.Pow(net.MatMul(x, part), 2.0) for part in (waves.real, waves.imag))
    y = net.MatMul(net.Sqrt(net.Add(real, imaginary)), np.r_[0.12, np.ones(30)][:, None])
    tones = np.sin(2 * np.pi * np.arange(64) / 64 + net.rng.uniform(0, 7, (64, 1, 1)))
    tones = tones * net.rng.uniform(0.3, 1, (64, 1, 1))
    samples = [{"x": own.astype("f4")} for own in tones]
    model = net.quantize(y, samples=samples, weight_bits=16)
    assert net.sqnr(model) > 45
    assert model.program.inputs["x"].dtype == np.int16


@pytest.mark.parametrize("needed", [0, 1, 2, 9, 30, 41])
def test_it_finds_the_fewest_steps_in_few_tries(needed):
    steps, tries = tuple(Promotion(index, 8, 0.8**index, 1) for index in range(40)), set()

    def passes(taken):
        tries.add(taken)
        return set(steps[:needed]) <= set(taken) and needed <= len(steps)

    def ladder(taken):
        rest = tuple(step for step in steps if step not in taken)
        return Ladder(rest, sum(step.gain for step in rest))

    tried = search(lambda taken: 0 if passes(taken) else 2, ladder)
    found = pruned(*tried[-2:], passes) if passes(tried[-1]) and tried[-1] else tried[-1]
    assert set(found) == set(steps[:needed])
    assert len(tries) <= 12


def chain(net, depth):
    """Rotations, so that every layer adds the same noise."""
    x = net.input([1, 8])
    for _ in range(depth):
        x = net.Clip(net.MatMul(x, np.linalg.qr(net.normal(8, 8))[0]), -2.5, 2.5)
    return net.save(x)


def test_measuring_every_layer_runs_each_node_a_few_times(tmp_path, monkeypatch):
    runs, run, counts = [], sensitivity.run, []
    monkeypatch.setattr(sensitivity, "run", lambda *arguments: runs.append(1) or run(*arguments))
    for depth in (40, 80):
        net = Net(tmp_path / "chain.onnx")
        quantize_file(chain(net, depth), net.samples(32), {"activation_bits": 7})
        counts.append(len(runs) - sum(counts))
    assert 0 < counts[1] <= 2.2 * counts[0]
