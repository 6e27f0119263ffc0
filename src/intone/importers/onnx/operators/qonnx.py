"""QONNX's quantizers, as Brevitas and QKeras export them."""

import numpy as np

from intone.core.channels import Array
from intone.graph.builder import Operand
from intone.graph.ops import UnsupportedError
from intone.graph.ops.quantizers import COUNT, MODES, SIGN, Quantize
from intone.importers.onnx.node import OnnxNode, imports
from intone.importers.onnx.operators.quantizers import dequantized, quantized
from intone.importers.onnx.qonnx_to_onnx import code_range

_DOMAINS = ("", "qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
_MOST_BITS = 32
_UNBOUNDED = -(2**40), 2**40
_MOST_THRESHOLDS = 1023
_ONE, _ZERO = np.ones(()), np.zeros(())
_LIMITS = "Constant parameters."


def _bits(node: OnnxNode, position: int) -> int:
    bits = np.unique(node.constant(position, "bit width"))
    if bits.size != 1 or bits[0] not in range(1, _MOST_BITS + 1):
        raise UnsupportedError(f"its bit width must be one whole number from 1 to {_MOST_BITS}")
    return int(bits[0])


def _mode(node: OnnxNode, default: str) -> str:
    mode = str(node.get("rounding_mode", default)).upper().replace("ROUND", "HALF_EVEN")
    if mode not in MODES:
        raise UnsupportedError(f"its rounding mode must be ROUND or one of {', '.join(MODES)}")
    return mode


def _bipolar(node: OnnxNode, divisor: Array, scale: Array, zero_point: Array) -> Operand:
    """The codes 0 and 1 stand for -1 and +1."""
    codes = quantized(node, node.input(0), Quantize(0, 1, SIGN, True), divisor, zero_point)
    return dequantized(node, codes, 2 * scale, (zero_point + 1) / 2)


@imports("BipolarQuant", integers="any", domains=_DOMAINS, limits=_LIMITS)
def bipolar(node: OnnxNode) -> Operand:
    return _bipolar(node, _ONE, node.constant(1, "scale"), _ZERO)


@imports("Quant", "IntQuant", integers="any", domains=_DOMAINS, limits=_LIMITS)
def quant(node: OnnxNode) -> Operand:
    scale, zero_point, bits = node.constant(1, "scale"), node.constant(2, "zero point"), _bits(node, 3)
    if bits == 1 and node.get("signed", 1):
        return _bipolar(node, scale, scale, zero_point)
    quantizer = Quantize(
        *code_range(bits, node.get("signed", 1), node.get("narrow", 1)), _mode(node, "ROUND"), True
    )
    return dequantized(node, quantized(node, node.input(0), quantizer, scale, zero_point), scale, zero_point)


@imports("Trunc", integers="any", domains=_DOMAINS, limits=_LIMITS)
def truncate(node: OnnxNode) -> Operand:
    """Its second version has a sixth input, and clamps."""
    scale, zero_point, mode = node.constant(1, "scale"), node.constant(2, "zero point"), _mode(node, "FLOOR")
    whole = quantized(node, node.input(0), Quantize(*_UNBOUNDED, zero_first=True), scale, zero_point)
    if len(node.inputs) < 6:
        divisor = np.array(2.0 ** (_bits(node, 3) - _bits(node, 4)))
        return dequantized(
            node, quantized(node, whole, Quantize(*_UNBOUNDED, mode), divisor, _ZERO), scale, zero_point
        )
    output_scale = node.constant(4, "output scale")
    divisor = 2 ** np.rint(np.log2(output_scale / scale))
    quantizer = Quantize(*code_range(_bits(node, 5), node.get("signed", 1), node.get("narrow", 0)), mode)
    return dequantized(
        node, quantized(node, whole, quantizer, divisor, _ZERO), output_scale, zero_point / divisor
    )


@imports("MultiThreshold", integers="any", domains=_DOMAINS, limits=_LIMITS)
def multi_threshold(node: OnnxNode) -> Operand:
    x, limits = node.input(0), node.constant(1, "thresholds")
    axis = node.get("data_layout").index("C") if node.get("data_layout") else _channel_axis(x, len(limits))
    if limits.ndim != 2 or len(limits) not in (1, x.shape[axis]) or limits.shape[1] > _MOST_THRESHOLDS:
        raise UnsupportedError(
            f"its thresholds must be up to {_MOST_THRESHOLDS} for each channel, or for all"
        )
    largest = np.finfo(np.float32).max
    columns = np.clip(limits, -largest, largest).T.reshape(-1, len(limits), *[1] * (x.rank - 1 - axis))
    count = quantized(node, x, Quantize(0, len(columns), COUNT), *columns)
    scale = np.array(node.get("out_scale", 1.0))
    if not scale:
        raise UnsupportedError("its out_scale is zero")
    return dequantized(node, count, scale, -node.get("out_bias", 0.0) / scale)


def _channel_axis(x: Operand, count: int) -> int:
    """Versions of QONNX disagree about three axes, so there the shapes must decide."""
    if x.rank == 3 and count > 1 and x.shape[1] == x.shape[2] == count:
        raise UnsupportedError("its channels could lie along either axis; give it the attribute data_layout")
    return 2 if x.rank == 3 and x.shape[2] == count else 1
