"""The ports of a quantized .tflite file, its state, and what is refused."""

import numpy as np
import pytest

pytest.importorskip("tflite_micro")

import intone
from intone import IntoneError
from intone.codegen.fusion import fuse
from intone.quantization.exact_import import fully_quantized

from support import tflite_models as steps
from support.tflite import Micro, TfliteBuilder
from support.tflite_models import RandomModel, random_operator

BACKENDS = pytest.mark.parametrize("backend", ["native", "reference"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def reloaded(path, **options):
    intone.quantize(path, None, **options).save(path.with_suffix(".intone"))
    return intone.load(path.with_suffix(".intone"))


def rectifier(path):
    b = TfliteBuilder()
    x, y = b.input([1, 4], "int8", 0.5, -3, name="in"), b.tensor([1, 4], "int8", 0.25, 7, name="out")
    return b.save(path, [b.operator("RELU", [x], [y])])


@BACKENDS
def test_ports_are_the_files_codes(backend, path):
    model = reloaded(rectifier(path))
    stated = [
        (p.name, p.dtype, p.encoding.scale, p.encoding.zero_point) for p in model.inputs + model.outputs
    ]
    assert stated == [("in", "int8", 0.5, -3), ("out", "int8", 0.25, 7)]
    batch = np.int8([[-128, -3, 0, 127], [1, 2, 3, 4]])
    got = intone.Session(model, backend=backend).run({"in": batch})["out"]
    np.testing.assert_array_equal(got, np.int8([[7, 7, 13, 127], [15, 17, 19, 21]]), strict=True)


@BACKENDS
@pytest.mark.parametrize(("dtype", "scale", "zero_point"), [("int8", 0.25, 5), ("int16", 0.00371, 0)])
def test_float_ends_round_as_tflite_micro_does(dtype, scale, zero_point, backend, path):
    ties = np.float32((np.arange(-140, 140) + 0.5) * np.float32(scale))
    reals = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), np.float32([0, 900, -900])]
    )
    b = TfliteBuilder()
    x, codes = b.input(reals.shape, name="x"), b.tensor(reals.shape, dtype, scale, zero_point)
    b.operator("QUANTIZE", [x], [codes])
    b.save(path, [b.operator("DEQUANTIZE", [codes], [b.tensor(reals.shape, name="y")]), codes])
    got = intone.Session(reloaded(path), backend=backend).run({"x": reals})
    for ours, theirs in zip(got.values(), Micro(path)(reals), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_only_files_that_compute_on_codes_count_as_quantized(path):
    assert fully_quantized(rectifier(path))
    b = TfliteBuilder()
    inputs = [b.input([1, 2]), b.constant([[1, 2]], "int8", scale=0.1), None]
    b.save(path, [b.operator("FULLY_CONNECTED", inputs, [b.tensor([1, 1])])])
    assert not fully_quantized(path)


def test_a_skip_connection_stays_in_bytes(path):
    """Also where the sum takes TFLite's long way, as it does where ties are common."""
    b = TfliteBuilder()
    x = b.input([5, 8], "int8", 0.1)

    def dense(source, scale):
        weights = b.constant(np.eye(8) * 100, "int8", scale=0.01)
        return b.operator("FULLY_CONNECTED", [source, weights, None], [b.tensor([5, 8], "int8", scale)])

    skip = dense(x, 0.09)
    y = b.operator("ADD", [dense(skip, 0.25), skip], [b.tensor([5, 8], "int8", 0.5)])
    groups = fuse(intone.quantize(b.save(path, [y])).program)
    assert [[value.dtype for value in group.stored] for group in groups] == [[np.int8]] * 2
    assert sum(getattr(value.op, "ties", "") == "away" for value in groups[1].epilogue) == 3


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_an_lstm_carries_its_state_through_ports(dtype, path):
    model, outputs = random_operator("UNIDIRECTIONAL_SEQUENCE_LSTM", dtype, 0)
    original, compiled = Micro(model.save(path, outputs)), reloaded(path, lstm_state="ports")
    session, differs = intone.Session(compiled, backend="reference"), False
    state = {p.name: np.full(p.shape, p.encoding.zero_point, p.dtype) for p in compiled.inputs[1:]}
    assert list(state) == ["lstm0_hidden", "lstm0_cell"]
    for (x,) in model.samples(4):
        got = session.run({compiled.inputs[0].name: x, **state})
        state = {name: got[f"{name}_next"] for name in state}
        (expected,) = original(x, reset=False)
        np.testing.assert_array_equal(got[compiled.outputs[0].name], expected, strict=True)
        differs |= (expected != Micro(path)(x)[0]).any()
    assert differs


def test_an_lstm_says_that_it_starts_afresh(path, caplog):
    model, outputs = random_operator("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", 0)
    intone.quantize(model.save(path, outputs), lstm_state="reset")
    assert not caplog.text
    intone.quantize(path)
    assert "Reset()" in caplog.text


def test_all_unsupported_operators_are_in_one_error(path):
    b = TfliteBuilder()
    x = b.input([1, 4], "int8", 0.1)
    x = b.operator("L2_NORMALIZATION", [x], [b.tensor([1, 4], "int8", 0.1, name="unit")])
    x = b.operator("CUSTOM:Mine", [x], [b.tensor([1, 4], "int8", 0.1)])
    x = b.operator("DEQUANTIZE", [x], [b.tensor([1, 4])])
    with pytest.raises(IntoneError) as caught:
        intone.quantize(b.save(path, [x]))
    for part in ('L2_NORMALIZATION: it is not supported ("unit")', "CUSTOM:Mine"):
        assert part in str(caught.value)


def test_all_refused_forms_are_in_one_error(path):
    model = RandomModel(0, "int16")
    x = model.variable([1, 600], scale=1.0, zero_point=0)
    weights, bias = model.constant(np.full((1, 600), 127), "int8", scale=1.0), model.constant([0], "int32")
    y = model.operator("FULLY_CONNECTED", [x, weights, bias], [model.result([1, 1], 1e9)])
    y = steps.pool(model, "MAX_POOL_2D", model.operator("RESHAPE", [y], [model.like(y, [1, 1, 1, 1])]))
    model.graph.tensors[y].shape = [1, 2, 1, 1]
    with pytest.raises(
        IntoneError, match=r"FULLY_CONNECTED: .* wrap around .*\n.*MAX_POOL_2D: .*the file says"
    ):
        intone.quantize(model.save(path, [y]))
