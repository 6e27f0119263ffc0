"""Seeded random float graphs from all supported operators, against ONNX Runtime and on every target.

A graph runs natively on one target, which goes round with the seed. INTONE_GRAPHS=500 builds that many
graphs, and runs each on every target.
"""

import os

import numpy as np
import pytest

from intone import IntoneError
from intone.importers.onnx.node import IMPORTERS
from intone.runtime import runnable_targets

from support.graphs import RandomGraph
from support.networks import Net, assert_same_bits

COUNT = int(os.environ.get("INTONE_GRAPHS", 0))
SEEDS = range(max(COUNT, 40))  # fewer would not have every operator
MOST_REFUSED = 0.03
# The tests of imports, attention, loops, sizes and detection build these.
NOT_DRAWN = """Attention If Loop Scan NonMaxSuppression Upsample RMSNormalization Swish QuantizeLinear
DequantizeLinear QLinearConv QLinearMatMul ConvInteger MatMulInteger Quant IntQuant BipolarQuant Trunc
MultiThreshold Einsum Shape Size Range ConstantOfShape SequenceAt SequenceConstruct SequenceEmpty
SequenceInsert SequenceLength SplitToSequence ConcatFromSequence""".split()  # noqa: SIM905
# Those of scatters, sampling and fused operators, and ONNX's own cases, have these.
NOT_DRAWN += """ScatterND ScatterElements Scatter TensorScatter MaxUnpool Col2Im GridSample AffineGrid
DeformConv DFT STFT CausalConvWithState CumProd SwiGLU GeGLU Expm1 Tan Asin Acos Acosh Atanh IsInf EyeLike
RotaryEmbedding SimplifiedLayerNormalization RoiAlign OneHot Hardmax CenterCropPad ReverseSequence""".split()  # noqa: SIM905


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.usefixtures("emulated_targets")
def test_each_follows_float_with_the_same_bits_or_is_refused(tmp_path, record_property):
    targets, refusals, failures, drawn = [target.name for target in runnable_targets()], [], [], set()
    for seed in SEEDS:
        graph = RandomGraph(net := Net(tmp_path / "model.onnx", opset=21), seed)
        drawn |= {node.op_type for node in net.nodes}
        options = {"weight_bits": 16, "activation_bits": 16} if seed % 2 else {}
        try:
            model = net.quantize(*graph.outputs, samples=graph.samples, **options)
        except IntoneError as error:
            refusals.append(f"seed {seed}: {error}")
            continue
        try:
            assert (sqnr := net.sqnr(model)) > (45 if options else 20), f"{sqnr:.1f} dB"
            wild = {
                name: x * np.array(1 if name == "n" else 30, x.dtype) for name, x in graph.samples[1].items()
            }
            batch = {name: np.concatenate([x, wild[name]]) for name, x in graph.samples[0].items()}
            is_batched = model.inputs[0].batch_axis is not None
            own = targets if COUNT else [targets[seed // 2 % len(targets)]]
            assert_same_bits(model, batch if is_batched else wild, own)
        except AssertionError as error:
            failures.append(f"seed {seed}, {[node.op_type for node in net.nodes]}: {error}")
    record_property("refusals", len(refusals))
    assert not failures, "\n".join(failures)
    assert len(refusals) <= MOST_REFUSED * len(SEEDS), "\n".join(refusals)
    assert not {op for domain, op in IMPORTERS if not domain} - drawn - set(NOT_DRAWN)
