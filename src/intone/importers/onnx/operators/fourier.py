"""Fourier transforms, as products with a constant matrix."""

import numpy as np

from intone.core.channels import Array
from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports

_LONGEST = 4096
_LIMITS = f"A constant length of up to {_LONGEST:,}, with whose square the cost grows."


def _waves(length: int, inputs: int, outputs: int) -> Array:
    """[inputs, outputs] of the forward transform."""
    if not 1 <= length <= _LONGEST:
        raise UnsupportedError(f"its length is {length:,}, and it must be from 1 to {_LONGEST:,}")
    return np.exp(-2j * np.pi * np.arange(length) / length)[np.outer(range(inputs), range(outputs)) % length]


def _in_reals(matrix: Array, x: Operand) -> Array:
    """[inputs, their parts, outputs, 2], for an input whose last axis has a real part, or both."""
    if x.shape[-1] not in (1, 2):
        raise UnsupportedError("the last axis of its input must have the size 1 or 2")
    by_part = np.stack([matrix, 1j * matrix][: ops.fixed(x.shape[-1:])[0]], 1)
    return np.stack([by_part.real, by_part.imag], -1).round(12)  # so that zeros are zero


@imports("DFT", limits=_LIMITS)
def transform(node: OnnxNode) -> Operand:
    x, is_inverse, is_onesided = node.input(0), node.get("inverse", 0), node.get("onesided", 0)
    axis = axis_in(node.number("axis", -2 if node.opset >= 20 else 1, 2), x.rank)
    to_end = ops.Transpose((*(other for other in range(x.rank - 1) if other != axis), axis, x.rank - 1))
    gives_reals, (given,) = is_inverse and is_onesided, ops.fixed([x.shape[axis]])
    (length,) = ops.fixed([node.number("dft_length", 2 * given - 2 if gives_reals else given, 1)])
    bins = length // 2 + 1 if is_onesided else length
    inputs, outputs = (min(given, bins), length) if is_inverse else (min(given, length), bins)
    matrix = _waves(length, inputs, outputs).conj() / length if is_inverse else _waves(length, inputs, bins)
    if gives_reals:  # a bin also stands for its mirror image, unless it is its own
        matrix[1 : (length + 1) // 2] *= 2
    weights = _in_reals(matrix, x)[..., : 1 if gives_reals else 2]
    rows = node.transpose(node.slice(x, axis, 0, inputs), to_end.order)
    flat = node.reshape(rows, (*rows.shape[:-2], 1, inputs * x.shape[-1]))
    y = node.matmul(flat, constant(weights.reshape(inputs * weights.shape[1], -1)))
    return node.transpose(node.reshape(y, (*rows.shape[:-2], *weights.shape[2:])), to_end.inverse)


@imports("STFT", limits=f"{_LIMITS} A constant window.")
def short_time_transform(node: OnnxNode) -> Operand:
    """A strided convolution."""
    x, window = node.input(0), node.constant(2, "window") if node.optional(2) else None
    x = node.reshape(x, (*x.shape, 1)) if x.rank == 2 else x  # as PyTorch writes it
    default = x.shape[1] if window is None else len(window)
    step, length = ops.fixed([node.number("frame_step", None, 1), node.number("frame_length", default, 3)])
    if step < 1:
        raise UnsupportedError("its frame_step must be 1 or more")
    bins = length // 2 + 1 if node.get("onesided", 1) else length
    matrix = _waves(length, length, bins) * (1 if window is None else window[:, None])
    weights = _in_reals(matrix, x).reshape(length, -1, 2 * bins).T
    conv = ops.Conv(Window((length,), (step,), (1,), (0,), (0,)), 1)
    y = node.swapped(node.emit(conv, node.swapped(x), constant(weights), constant(np.zeros(2 * bins))))
    return node.reshape(y, (*y.shape[:2], bins, 2))
