"""Each operator in a random float model: its translation and its program, against TFLite Micro or NumPy."""

import numpy as np
import pytest

import intone
from intone.importers.onnx.model import read_model
from intone.importers.tflite.node import TRANSLATORS
from intone.ir import ops

pytest.importorskip("tflite_micro")
from support.tflite import Micro
from support.tflite_floats import CASES, Net, lstm, packed, size_of
from support.tflite_models import STEPS, random_operator


def built(tmp_path, name, seed, count):
    """The file, samples, and the outputs that each should give."""
    n = Net([seed, *name.encode()], is_open=seed % 2 == 0)
    path = n.save(tmp_path / "m.tflite", np.ravel(CASES[name](n, name)).tolist())
    names = [n.graph.tensors[index].name for index in n.graph.inputs]
    samples = [dict(zip(names, (draw() for draw in n.draws), strict=True)) for _ in range(count)]
    run = n.formula or Micro(path)
    results = [run(*sample.values()) for sample in samples]
    return path, samples, [y if isinstance(y, list) else [y] for y in results]


def test_every_operator_has_a_case():
    assert TRANSLATORS.keys() <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_the_translation_computes_the_same(tmp_path, name):
    for seed in range(12):
        path, (sample,), (expected,) = built(tmp_path, name, seed, 1)
        for got, wanted in zip(read_model(path).session(1).run(None, sample), expected, strict=True):
            assert got.shape == wanted.shape, seed
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("name", CASES)
def test_the_program_computes_the_same(tmp_path, name):
    for seed in range(2):
        path, samples, expected = built(tmp_path, name, seed, 12)
        model = intone.quantize(path, samples, weight_bits=16, activation_bits=16, calibrator="minmax")
        session = intone.Session(model, backend="reference")
        if seed == 0 and name != "SPACE_TO_BATCH_ND":  # the batch is open, and samples do not mix
            assert [x.batch_axis for x in model.inputs] == [0] * len(model.inputs), seed
        results = [session.run(sample) for sample in samples]
        for port, wanted in zip(model.outputs, zip(*expected, strict=True), strict=True):
            got, wanted = np.array([y[port.name] for y in results], float), np.array(wanted, float)
            assert got.shape == wanted.shape, seed
            # A value on the edge of a step may land on either side.
            assert (np.abs(got - wanted) <= 0.005 * np.abs(wanted).max()).mean() >= 0.99, seed


def segmenter(path, height, width, is_open):
    """As Keras would write one: down, squeeze and excite, up in three ways, and a skip connection."""
    n = Net(0, is_open)
    half, same = (height // 2, width // 2), {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    strided = same | {"stride_h": 2, "stride_w": 2}

    def op(name, inputs, space, channels, options=None, **fields):
        y = n.tensor(
            (1, *space, channels), signature=(-1, -1, -1, channels) if is_open and space[0] > 1 else None
        )
        return n.operator(name, inputs, [y], options, **fields)

    def conv(x, space, inputs, outputs, fields=same):
        return op(
            "CONV_2D",
            [x, n.weights(outputs, 3, 3, inputs), n.weights(outputs)],
            space,
            outputs,
            "Conv2DOptions",
            **fields,
        )

    whole = height, width
    x = n.input((1, *whole, 2), name="x", signature=(-1, -1, -1, 2) if is_open else None)
    small = conv(x, half, 2, 8, strided)
    mean = op("MEAN", [small, n.ints([1, 2])], (1, 1), 8, "ReducerOptions", keep_dims=True)
    small = op("MUL", [small, op("LOGISTIC", [mean], (1, 1), 8)], half, 8, "MulOptions")
    sizes = [size_of(n, x, 4, axis) if is_open else size for axis, size in enumerate((1, *whole))]
    grown, space = (
        (packed(n, *sizes, n.ints(2)), packed(n, *sizes[1:]))
        if is_open
        else (n.ints([*sizes, 2]), n.ints(whole))
    )
    parts = [
        op(
            "TRANSPOSE_CONV",
            [grown, n.weights(2, 3, 3, 8), small],
            whole,
            2,
            "TransposeConvOptions",
            **strided,
        ),
        op("RESIZE_BILINEAR", [small, space], whole, 8, "ResizeBilinearOptions", half_pixel_centers=True),
        op("DEPTH_TO_SPACE", [small], whole, 2, "DepthToSpaceOptions", block_size=2),
        x,
    ]
    joined = op("CONCATENATION", parts, whole, 14, "ConcatenationOptions", axis=-1)
    return n.save(path, [conv(joined, whole, 14, 3)])


def test_open_sizes_stay_open(tmp_path):
    rng, sizes = np.random.default_rng(0), [(8, 12), (16, 6), (10, 10), (16, 16)]
    samples = [rng.normal(size=(1, *size, 2)).astype(np.float32) for size in sizes * 4]
    model = intone.quantize(segmenter(tmp_path / "open.tflite", 4, 4, is_open=True), samples)
    for x in samples[:3]:
        (expected,) = Micro(segmenter(tmp_path / "fixed.tflite", *x.shape[1:3], is_open=False))(x)
        (got,) = intone.Session(model, backend="reference").run({"x": x}).values()
        assert np.square(got - expected).sum() < 1e-3 * np.square(expected).sum()


def test_only_the_transposes_that_move_blocks_are_left(tmp_path):
    samples = np.random.default_rng(0).normal(size=(8, 8, 12, 2)).astype(np.float32)
    model = intone.quantize(segmenter(tmp_path / "m.tflite", 8, 12, is_open=False), samples)
    assert [x.rank for x in model.program.values if isinstance(x.op, ops.Transpose)] == [6, 6]


def test_one_error_lists_the_forms_without_a_translation(tmp_path):
    n = Net(0, is_open=False)
    x = n.op("FULLY_CONNECTED", [n.x(4), n.constant(np.ones((4, 4)), "uint8", scale=0.1), None], (1, 4))
    x = n.op("ADD", [x, n.tensor((1, 4), variable=True)], (1, 4))
    x = n.op("GATHER", [x, n.ints([[0]])], (1, 1), "GatherOptions", axis=1, batch_dims=1)
    with pytest.raises(
        intone.IntoneError, match=r"(?s)FULLY_CONNECTED: .*uint8.*ADD: .*variable.*GATHER: .*batch_dims"
    ):
        intone.quantize(n.save(tmp_path / "m.tflite", [x]), np.zeros((2, 4), np.float32))


@pytest.mark.parametrize("steps", [10, 11])
def test_a_cell_clip_that_could_matter_is_told(tmp_path, caplog, steps):
    n = Net(0, is_open=False)
    read_model(n.save(tmp_path / "m.tflite", [lstm(n, n.x(steps, 2), steps, 2, 3, cell_clip=10.0)]))
    assert ("cell_clip" in caplog.text) == (steps > 10)


# For these, TFLite Micro disregards a scale or a zero point, and the random models make that show.
OF_CODES_ALONE = ("MAXIMUM", "MINIMUM", "RELU6", "SPACE_TO_BATCH_ND")


def as_converted(model):
    """A random LSTM's biases and cell get the scales that the converter would give them."""
    (operator,), scales = model.graph.operators, [x.quantization for x in model.graph.tensors]
    x, *inputs = (scales[index] for index in operator.inputs)
    for weights, bias in zip(inputs[:4], inputs[11:15], strict=True):
        bias.scale = x.scale * weights.scale
    operator.builtinOptions.cellClip, inputs[18].scale = 10.0, np.float32([2**-11])


@pytest.mark.parametrize("name", [name for name in STEPS if name not in OF_CODES_ALONE])
def test_a_quantized_operator_has_a_reference_near_tflite_micro(tmp_path, name):
    """What `eval` compares with. It rounds in its own way."""
    for seed, dtype in enumerate(STEPS[name][1]):
        model, outputs = random_operator(name, dtype, seed)
        if name.endswith("LSTM"):
            as_converted(model)
        path, (sample, *_) = model.save(tmp_path / "m.tflite", outputs), model.samples(1)
        source = read_model(path)
        results = source.session(1).run(None, dict(zip(source.shapes, sample, strict=True)))
        for got, wanted in zip(results, Micro(path)(*sample), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            assert np.abs(got.astype(int) - wanted).mean() <= np.iinfo(dtype).max / 100, dtype
