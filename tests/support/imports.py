"""Models that come quantized, and evaluations of them that share no code with intone."""

import numpy as np
import onnx
import onnxruntime

import intone

QONNX = "qonnx.custom_op.general"


def saved(net, y, dtype="float32"):
    model = onnx.load(net.save(y))
    model.graph.output[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    onnx.save(model, net.path)
    return net.path


def imported(net, y, dtype="float32", **options):
    return intone.quantize(saved(net, y, dtype), **options)


def run(model, x, backend="reference"):
    return next(iter(intone.Session(model, backend=backend).run(x).values()))


def as_written(path, feed):
    """ONNX Runtime without its fused kernels, some of which saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, feed)[0]


def operators(model):
    return {value.op.name for value in model.program.values} - {"input", "constant"}


def quant(net, x, scale, bits, zero_point=0.0, signed=1, narrow=0, op="Quant", domain=QONNX, **attributes):
    numbers = (np.asarray(number, float) for number in (scale, zero_point, bits))
    return getattr(net, op)(x, *numbers, signed=signed, narrow=narrow, domain=domain, **attributes)


def convolved(x, weights, pad=0):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights).astype(np.float32)
