"""The commands on a model that came quantized, with integer outputs."""

import json

import numpy as np
import pytest

import intone
from intone.core.encoding import Encoding
from intone.ir import Program, Value, ops
from intone.model import Port

from support.commands import cli
from support.programs import variable


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_an_integer_output_has_the_originals_dtype(dtype):
    y = Value(ops.Compare("less"), variable("x", [3]), ops.constant(2))
    ports = (Port(name, own, (3,), None, Encoding(1.0)) for name, own in (("x", "int64"), ("y", dtype)))
    session = intone.Session(intone.Model(Program.computing({"y": y}, []), *zip(ports)))
    feed = {"x": np.array([1, 2, 0])}
    np.testing.assert_array_equal(session.run(feed)["y"], np.array([1, 0, 1], dtype), strict=True)
    assert session.run_integer(feed)["y"].dtype == np.uint8


def test_qonnx_needs_no_samples_and_is_compared_with_its_own_arithmetic(net, tmp_path, capsys):
    def quant(x, scale, bits):
        return net.Quant(
            x, scale, 0.0, bits, domain="qonnx.custom_op.general", signed=1, narrow=0, name=f"q{bits}"
        )

    hidden = quant(
        net.MatMul(quant(net.input([1, 16]), 0.25, 2.0), quant(net.normal(16, 8), 0.5, 3.0)), 0.3, 4.0
    )
    original, model, data = net.save(hidden), tmp_path / "m.intone", tmp_path / "x.npy"
    np.save(data, net.normal(9, 16).astype(np.float32))
    assert "nothing was measured" in cli(capsys, "quantize", original, "-o", model)
    figures = json.loads(cli(capsys, "eval", model, "--against", original, "--data", data, "--json"))
    assert figures["sqnr"][hidden] > 100
    assert "came quantized" in cli(
        capsys, "export", model, "--to", "qdq", "--against", original, "-o", tmp_path / "q", status=2
    )

    cli(capsys, "run", model, data, "--trace", tmp_path / "trace", "-o", tmp_path / "y.npz")
    codes = np.load(tmp_path / "trace" / "sample8" / "onnx" / f"{hidden}.npy")
    np.testing.assert_array_equal(codes, np.rint(np.load(tmp_path / "y.npz")[hidden][8:] / 0.3))
