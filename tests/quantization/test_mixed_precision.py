"""Widening where the first measurement misleads."""

import numpy as np

from intone.quantization.calibration import sample_set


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
    assert net.sqnr(net.quantize(y, samples=samples)) > 20


def test_layers_that_random_for_noise_are_fitted_again_without_it(net):
    """Rounding quiet audio raises the floor of its spectrum, and the next bias takes that in."""
    x, waves = net.input([1, 64]), np.exp(2j * np.pi * np.outer(np.arange(64), np.arange(1, 32)) / 64)
    real, imaginary = (net.Pow(net.MatMul(x, part), 2.0) for part in (waves.real, waves.imag))
    y = net.MatMul(net.Sqrt(net.Add(real, imaginary)), np.r_[0.12, np.ones(30)][:, None])
    tones = np.sin(2 * np.pi * np.arange(64) / 64 + net.rng.uniform(0, 7, (64, 1, 1)))
    tones = tones * net.rng.uniform(0.3, 1, (64, 1, 1))
    samples = [{"x": own.astype("f4")} for own in tones]
    assert net.sqnr(net.quantize(y, samples=samples, weight_bits=16)) > 45
