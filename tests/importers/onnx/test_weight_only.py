"""Models that are quantized dynamically, or in their weights alone."""

import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

import intone
from intone import IntoneError
from intone.ir import ops

from support.imports import as_written, run
from support.networks import products, residual_network, values_of
from support.transformers import encoder, sentences

MS = {"domain": "com.microsoft"}
WIDE = {"weight_bits": 16, "activation_bits": 16}
INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
SENTENCES = sentences([3, 9, 16, 12, 5, 16, 1, 7, 14, 10] * 3)


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.ERROR)


def dynamic(net, y, **options):
    """It takes the place of the model. With 7 bits, ONNX Runtime's kernels cannot saturate."""
    source, net.path = net.save(y), net.path.with_name("dynamic.onnx")
    extra = {"DefaultTensorType": TensorProto.FLOAT, **options.pop("extra", {})}
    quantization.quantize_dynamic(source, net.path, reduce_range=True, extra_options=extra, **options)
    return onnx.load(net.path).graph


def operators(graph):
    return {node.op_type for node in graph.node}


def given_weights(graph):
    """Each product's codes less their zero points, in order of size."""
    constants = {x.name: numpy_helper.to_array(x).astype(float) for x in graph.initializer}
    nodes = (node for node in graph.node if node.op_type.endswith("Integer"))
    return sorted(np.sort(constants[x.input[1]] - constants[x.input[3]], None).tolist() for x in nodes)


def weights_of(model):
    constants = (ops.data_of(x.inputs[1]) for x in products(model))
    return sorted(np.sort(x, None).tolist() for x in constants if x is not None)


@pytest.mark.parametrize("per_channel", [False, True])
def test_an_encoder_keeps_its_codes_and_multiplies_bytes(net, per_channel):
    graph = dynamic(net, encoder(net), per_channel=per_channel)
    model = intone.quantize(net.path, SENTENCES)
    assert net.sqnr(model, SENTENCES) > 33
    assert weights_of(model) == given_weights(graph) != []
    dense = [x for x in products(model) if isinstance(x.inputs[1].op, ops.Constant)]
    assert {x.dtype.itemsize for product in dense for x in product.inputs} == {1}


def test_convolutions_keep_their_codes(net):
    graph, samples = (
        dynamic(net, residual_network(net), weight_type=quantization.QuantType.QUInt8),
        net.samples(),
    )
    model = intone.quantize(net.path, samples)
    assert "ConvInteger" in operators(graph)
    assert net.sqnr(model, samples) > 30
    assert weights_of(model) == given_weights(graph)


def test_both_factors_may_be_dynamic_and_their_codes_moved(net):
    x = net.input(["batch", 5, 8])
    y = net.MatMul(net.MatMul(x, net.normal(8, 8)), moved := net.Transpose(x, perm=[0, 2, 1]))
    graph = dynamic(
        net,
        net.Add(net.MatMul(y, x), net.Transpose(moved, perm=[0, 2, 1])),
        extra={"MatMulConstBOnly": False},
    )
    assert any(node.op_type == "Transpose" and "quantized" in node.input[0] for node in graph.node)
    assert net.sqnr(intone.quantize(net.path, samples := net.samples()), samples) > 30


def test_the_forms_that_onnx_runtime_fuses_them_into(net):
    dynamic(net, encoder(net), per_channel=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(fused := net.path.with_name("fused.onnx"))
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(net.path, options)
    assert operators(onnx.load(fused).graph) >= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}
    assert net.sqnr(intone.quantize(fused, SENTENCES), SENTENCES) > 33


def test_fused_attention_and_embeddings(net):
    ids, mask = (net.Cast(net.input(["batch", "tokens"], name, np.int64), to=6) for name in ("ids", "mask"))
    tables = net.normal(50, 8), net.normal(16, 8), net.normal(2, 8)
    x, counts = net.EmbedLayerNormalization(ids, mask, *tables, *net.normal(2, 8), mask, outputs=2, **MS)
    graph = dynamic(net, net.Attention(x, net.normal(8, 24) / 4, net.normal(24), counts, num_heads=2, **MS))
    assert operators(graph) >= {"QAttention", "QEmbedLayerNormalization"}
    assert net.sqnr(intone.quantize(net.path, SENTENCES), SENTENCES) > 33


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_recurrence(net, per_channel):
    weights = net.normal(2, 24, 5) / 2, net.normal(2, 24, 6) / 4, net.normal(2, 48) / 2
    y, _, _ = net.LSTM(
        net.input([7, "batch", 5]), *weights, hidden_size=6, direction="bidirectional", outputs=3
    )
    assert "DynamicQuantizeLSTM" in operators(dynamic(net, y, per_channel=per_channel))
    assert net.sqnr(intone.quantize(net.path, samples := net.samples()), samples) > 30


def test_the_noise_of_the_originals_own_scales_is_not_held_against_the_program(net):
    weights = net.normal(16, 16) * (np.arange(16) > 0)[:, None]
    x = net.Add(net.LayerNormalization(net.input(["batch", 6, 16]), np.ones(16)), np.eye(16)[0] * 400)
    plain, samples = net.save(y := net.MatMul(x, weights)), net.samples()
    dynamic(net, y)
    model = intone.quantize(net.path, samples)
    assert net.sqnr(model, samples) < 15
    net.path = plain
    assert net.sqnr(model, samples) > 30


def test_codes_that_more_than_products_read_are_refused(net):
    codes, _, _ = net.DynamicQuantizeLinear(net.input([1, 8]), outputs=3)
    with pytest.raises(IntoneError, match="DynamicQuantizeLinear: it finds a scale at run time"):
        net.quantize(net.Cast(codes, to=1))


def test_a_dynamic_model_asks_for_samples(net):
    dynamic(net, net.MatMul(net.input([1, 8]), net.normal(8, 4)))
    with pytest.raises(IntoneError, match="Give about 100 typical inputs"):
        intone.quantize(net.path)


def packed(net, *shape):
    return net.rng.integers(256, size=shape, dtype=np.uint8)


def n_bits(net, x, depth, count, bits=4, zeros=None, block=16):
    blocks = -(-depth // block)
    given = packed(net, count, blocks, block * bits // 8), net.normal(count, blocks) / 2**bits
    zero_points = {
        None: "",
        "packed": packed(net, count, -(-blocks * bits // 8)),
        "float": net.rng.uniform(0, 2**bits, (count, blocks)),
    }[zeros]
    return net.MatMulNBits(
        x, *given, zero_points, "", net.normal(count), K=depth, N=count, bits=bits, block_size=block, **MS
    )


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (2, "packed"), (8, None), (8, "packed")]
)
def test_blocks_of_few_bits_become_one_product(net, bits, zeros):
    y = n_bits(net, net.input(["batch", 3, 40]), 40, 6, bits, zeros)
    assert net.sqnr(net.quantize(y, **WIDE)) > 70
    for options, dtype in (({}, np.int8 if zeros == "float" else np.int16), ({"weight_bits": 8}, np.int8)):
        assert net.sqnr(model := net.quantize(y, **options)) > 33
        assert [x.inputs[1].dtype for x in products(model)] == [dtype]


def test_one_block_for_each_output_keeps_its_codes(net):
    model = net.quantize(n_bits(net, net.input(["batch", 32]), 32, 6, block=32))
    assert net.sqnr(model) > 36
    assert np.abs(weights_of(model)).max() == 8


def test_given_codes_can_read_an_input_with_a_scale_for_each_channel(net):
    codes = net.rng.integers(-64, 64, (3, 5), dtype=np.int8)
    y = net.MatMul(net.input(["batch", 3]), net.DequantizeLinear(codes, 0.01))
    model = net.quantize(y, inputs={"x": {"dtype": "int8", "scale": [0.5, 0.25, 0.125]}})
    given = np.array([[1.0, -2.0, 3.0]], np.float32)
    np.testing.assert_allclose(run(model, given), given @ codes * 0.01, atol=1e-5)


def test_blocks_in_dequantize_linear(net):
    net.opset, codes = 21, net.rng.integers(-8, 8, (48, 6)).astype(INT4)
    weights = net.DequantizeLinear(codes, net.rng.uniform(0.1, 0.3, (3, 6)), axis=0, block_size=16)
    model = net.quantize(net.MatMul(net.input(["batch", 48]), weights))
    given = np.concatenate([sample["x"] for sample in net.calibration])
    want = as_written(net.path, {"x": given})
    assert np.square(run(model, given) - want).sum() < 10**-3.3 * np.square(want).sum()
    (kept,) = (x.inputs[1].op.data for x in products(model))
    assert ((kept == 0) == (codes == 0)).all()
    assert not (kept % np.where(codes == 0, 1, codes.astype(int))).any()


@pytest.mark.parametrize("kind", [0, 1])
def test_the_levels_of_bitsandbytes(net, kind):
    given = net.input(["batch", 23]), packed(net, (23 * 7 + 1) // 2), net.rng.uniform(0.5, 1, 11)
    y = net.MatMulBnb4(*given, K=23, N=7, block_size=16, quant_type=kind, **MS)
    assert net.sqnr(net.quantize(y, **WIDE)) > 75


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("form", ["int4", "packed"])
def test_a_table_in_blocks(net, form, has_zeros):
    def codes(columns):
        return (
            packed(net, 50, -(-columns // 2))
            if form == "packed"
            else net.rng.integers(-8, 8, (50, columns)).astype(INT4)
        )

    net.opset, ids = 21, net.input(["batch", 4], dtype=np.int64)
    given = codes(48), ids, net.rng.uniform(0.1, 0.3, (50, 3)), *[codes(3)] * has_zeros
    x = net.GatherBlockQuantized(*given, block_size=16, **MS)
    y = net.MatMul(net.MatMul(x, net.normal(48, 8)), net.normal(8, 8))
    model = net.quantize(
        y, samples=[{"x": net.rng.integers(50, size=(1, 4))} for _ in range(24)], weight_bits=8
    )
    assert net.sqnr(model) > 33
    assert min(x.inputs[0].dtype.itemsize for x in values_of(model, ops.Gather)) == 1
