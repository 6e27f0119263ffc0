"""Log, roots, powers and division keep small values as well as large ones."""

import numpy as np
import pytest

from intone import Session

from support.networks import assert_same_bits

BINS = 64
POWER = np.logspace(-8, 2, BINS)


def spectra(net):
    """Real and imaginary parts, whose power runs from 1e-8 to 1e2."""
    phases = net.rng.uniform(0, 2 * np.pi, (12, 1, BINS))
    parts = np.stack([np.cos(phases), np.sin(phases)], 2) * np.sqrt(POWER)
    return [{"x": x.astype("f4")} for x in parts]


def power_of(net):
    real, imaginary = net.Split(net.input([1, 2, BINS]), axis=1, outputs=2)
    return net.Add(net.Pow(real, 2.0), net.Mul(imaginary, imaginary))


def results(net, y, samples):
    model = net.quantize(y, samples=samples)
    assert_same_bits(model, samples[0])
    return Session(model, backend="reference").run(samples[0])[y], net.run(samples[0])[y]


@pytest.mark.parametrize("guard", ["none", "add", "clip"])
def test_quiet_bins_of_a_power_spectrum_stay_distinct(net, guard):
    power = power_of(net)
    guarded = {"none": power, "add": net.Add(power, 1e-10), "clip": net.Clip(power, 1e-10)}[guard]
    got, want = results(net, net.Log(guarded), spectra(net))
    assert (np.diff(got) > 0).all()
    np.testing.assert_allclose(got, want, atol=0.1)  # the bins lie 0.37 apart


def test_quiet_bins_of_a_spectrum_that_is_the_input_stay_distinct(net):
    samples = [{"x": POWER.astype("f4")[None]}]
    got, want = results(net, net.Log(net.input([1, BINS])), samples)
    assert (np.diff(got) > 0).all()
    np.testing.assert_allclose(got, want, atol=0.1)


def test_quiet_bands_survive_a_filter_bank(net):
    bands = np.maximum(1 - np.abs(np.arange(BINS)[:, None] - np.arange(2, BINS, 3)) / 3, 0)
    got, want = results(net, net.Log(net.MatMul(power_of(net), bands)), spectra(net))
    np.testing.assert_allclose(got, want, atol=0.1)


def test_silence_gives_the_logarithm_of_the_guard(net):
    samples = spectra(net)
    samples[0]["x"][..., :8] = 0
    got, _ = results(net, net.Log(net.Add(power_of(net), 1e-12)), samples)
    np.testing.assert_allclose(got[..., :8], np.log(1e-12), atol=0.01)


def test_a_root_is_sharp_near_zero(net):
    got, want = results(net, net.Sqrt(power_of(net)), spectra(net))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=3e-5)


@pytest.mark.parametrize("exponent", [-2.0, -1.0, -0.5, 0.3, 1.5, 5.0])
def test_a_power_errs_in_proportion(net, exponent):
    x = np.geomspace(1, 10 ** min(3 / abs(exponent), 3), 999, dtype="f4")[None]
    got, want = results(net, net.Pow(net.input([1, 999]), exponent), [{"x": x}])
    np.testing.assert_allclose(got, want, rtol=1e-3)


def test_a_quotient_of_small_numbers_is_as_good_as_one_of_large_ones(net):
    b = (np.logspace(-2, 1, BINS) * np.resize([1, -1], BINS)).astype("f4")[None]
    y = net.Div(net.input([1, BINS], "a"), net.input([1, BINS], "b"))
    got, want = results(net, y, [{"a": b * net.rng.uniform(1, 2, BINS).astype("f4"), "b": b}])
    np.testing.assert_allclose(got, want, rtol=0.01)


@pytest.mark.parametrize(("op", "sign"), [("Log", -1), ("Reciprocal", 1)])
def test_a_pole_that_no_sample_showed_saturates(net, op, sign):
    x = np.linspace(0.1, 3, 8, dtype="f4")[None]
    model = net.quantize(y := getattr(net, op)(net.input([1, 8])), samples=[{"x": x}])
    at_zero = Session(model).run(0 * x)[y]
    assert np.isfinite(at_zero).all()
    assert (sign * at_zero > (sign * net.run({"x": x})[y]).max()).all()


def test_an_exponential_keeps_its_precision_within_the_headroom_of_its_input(net):
    x = np.linspace(0, 50, 999, dtype="f4")[None]
    got, want = results(net, net.Exp(net.input([1, 999])), [{"x": x}])
    np.testing.assert_allclose(got[want > want.max() / 10], want[want > want.max() / 10], rtol=3e-3)
