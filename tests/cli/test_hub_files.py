"""The commands on the forms of a model that hubs offer."""

import ml_dtypes
import numpy as np
import pytest
from onnxruntime import quantization

from support.commands import command_line


def layers(net, x):
    return net.MatMul(net.Relu(net.MatMul(x, net.weights(32, 32))), net.weights(32, 4))


def float16(net):
    net.dtype = np.dtype(np.float16)
    return net.save(layers(net, net.input(["batch", 32])))


def bfloat16(net):
    net.dtype = np.dtype(ml_dtypes.bfloat16)
    first, second = (net.weights(32, outputs).astype(net.dtype) for outputs in (32, 4))
    return net.save(net.MatMul(net.Relu(net.MatMul(net.input(["batch", 32]), first)), second))


def dynamic(net):
    path = net.path.with_name("dynamic.onnx")
    quantization.quantize_dynamic(net.save(layers(net, net.input(["batch", 32]))), path, reduce_range=True)
    return path


def four_bits(net):
    codes = net.rng.integers(256, size=(32, 2, 8), dtype=np.uint8)
    given = net.input(["batch", 32]), codes, net.normal(32, 2) / 16
    return net.save(layers(net, net.MatMulNBits(*given, K=32, N=32, block_size=16, domain="com.microsoft")))


@pytest.mark.parametrize("form", [float16, bfloat16, dynamic, four_bits])
def test_each_command_takes_them(net, form, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    original, cli = form(net).name, command_line(capsys)
    np.save("x.npy", net.normal(40, 32).astype(np.float32))
    cli(f"quantize {original} --data x.npy -o m.intone")
    against = f"m.intone --against {original} --data x.npy"
    ((name, sqnr),) = cli(f"eval {against} --json")["sqnr"].items()
    assert sqnr > 28
    cli(f"report {against} -o report.html")
    cli(f"tune {original} --data x.npy --min-sqnr 25 -o tuned.intone")
    cli("export m.intone --to c -o project")
    cli("run m.intone x.npy -o y.npz")
    results = np.load("y.npz")[name]
    assert (results.shape, results.dtype.kind) == ((40, 4), "f")
