import tracemalloc

import numpy as np
import pytest

import intone
from intone import IntoneError
from intone.quantization.calibration.visit import Visitor

from support.networks import residual_network

GOOD = np.ones((1, 3, 12, 12), np.float32)


def test_ten_times_the_samples_take_the_same_memory(net, monkeypatch):
    # On several threads, it is chance whether their peaks meet.
    monkeypatch.setattr("intone.graph.executor.available_cores", lambda: 1)
    net.save(net.conv(net.Relu(net.conv(net.input([1, 4, 64, 64]), 4, 32, 1)), 32, 4, 1))

    def peak(count):
        tracemalloc.start()
        intone.quantize(net.path, (net.samples(1)[0] for _ in range(count)), weight_bits=8, activation_bits=8)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # imports
    assert peak(1000) < 1.25 * peak(100)  # the samples alone would add twice the peak


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (None, "no calibration samples"),
        ([], "no calibration samples"),
        ([GOOD[:0]], "no calibration samples"),
        (5, "iterable"),
        ([GOOD, GOOD * np.nan], 'sample 1: input "x" holds NaN'),
        ([GOOD, np.concatenate([GOOD, GOOD * np.inf])], r'sample 1\[1\]: input "x" holds NaN or infinity'),
        ([GOOD, {"image": GOOD}], 'sample 1 has "image", but the model\'s inputs are "x"'),
        ([GOOD, GOOD[..., :5]], r'sample 1: input "x" has the shape \[1, 3, 12, 5\]'),
        ([GOOD.astype(str)], 'sample 0: input "x" must hold numbers'),
        ([GOOD, GOOD * 3e38], 'NaN or infinity at node ".*" for sample 1'),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_samples_are_named(net, samples, message):
    with pytest.raises(IntoneError, match=message):
        intone.quantize(net.save(residual_network(net)), samples)


def test_saved_statistics_spare_the_float_model(net, tmp_path, monkeypatch):
    path, samples, kept = net.save(residual_network(net)), net.samples(), tmp_path / "statistics"
    plain = {
        "rounding": "nearest",
        "bias_correction": "regular",
        "weight_bits": 6,
        "activation_bits": 8,
        "calibrator": "entropy",
    }
    intone.quantize(path, samples, statistics=kept).save(tmp_path / "first")
    intone.quantize(path, samples, statistics=kept).save(tmp_path / "again")
    intone.quantize(path, samples, **plain).save(tmp_path / "fresh")
    monkeypatch.setattr(Visitor, "visit", pytest.fail)
    intone.quantize(path, samples, statistics=kept, **plain).save(tmp_path / "reused")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()
    assert (tmp_path / "fresh").read_bytes() == (tmp_path / "reused").read_bytes()


def test_other_statistics_are_neither_used_nor_overwritten(net, tmp_path):
    path, samples, kept = net.save(residual_network(net)), net.samples(4), tmp_path / "statistics"
    intone.quantize(path, samples, statistics=kept)
    good = kept.read_bytes()
    for content, given, message in (
        (good, samples[1:], "other samples"),
        (good[:-1] + b"!", samples, "damaged"),
        (b"notes", samples, "not a file of"),
    ):
        kept.write_bytes(content)
        with pytest.raises(IntoneError, match=message):
            intone.quantize(path, given, statistics=kept)
        assert kept.read_bytes() == content


@pytest.mark.parametrize(
    "remedy", [{}, {"inputs": {"x": {"range": (-5, 5)}}}, {"calibrator": "percentile", "percentile": 98.9}]
)
def test_one_wild_sample_is_named_and_spoils_no_other(net, caplog, remedy):
    y = net.MatMul(net.Relu(net.MatMul(net.input([1, 40]), net.normal(40, 16))), net.normal(16, 4))
    samples = net.samples(100)
    samples[7] = {"x": samples[7]["x"] * 100}
    assert net.sqnr(net.quantize(y, samples=samples, **remedy), net.samples(50)) > 20
    assert 'sample 7: input "x" is' in caplog.text


def test_a_single_sample_gets_a_warning_and_one_range_for_all_channels(net, caplog):
    model = net.quantize(net.MatMul(net.input([1, 200]), net.normal(200, 8)), samples=net.samples(1))
    assert "only 1 of the calibration samples differ" in caplog.text
    assert net.sqnr(model, net.samples(50)) > 20
