"""Rounding an embedding's table."""

import numpy as np

from intone.core.channels import Array
from intone.graph import AnyNode
from intone.quantization.activations import power_of_two
from intone.quantization.options import LayerOptions
from intone.quantization.plan import Embedding

_SMALL = 1 << 19  # elements, up to which 16 bits cost little: tables of positions and of token types
_MOST_FACTOR = 4095


def table_bits(node: AnyNode, options: LayerOptions) -> int:
    return options.weight_bits or (16 if node.inputs[1].constant.size <= _SMALL else 8)


def round_table(node: AnyNode, options: LayerOptions, bits: int) -> Embedding:
    """Each channel has a scale, and each row a whole factor, so a rare large token harms no other."""
    table, top = node.inputs[1].constant, 2 ** (bits - 1) - 1
    is_binary = options.requantize == "shift" or bits > 16  # whole numbers then stay exact
    units, factors = np.ones(table.shape[1], np.float32), np.ones((1, 1))
    if options.granularity != "tensor":
        spread = np.sqrt(np.square(table).mean(0, np.float64))
        # Halfway: the largest channels decide each row's factor, but their errors count the same as others'.
        units = np.sqrt(spread + (spread.mean() or 1.0))
        units = (power_of_two(units) if is_binary else units).astype(np.float32)
    peaks: Array = np.abs(table / units).max(1, keepdims=True).astype(np.float64)
    has_factors = options.granularity != "tensor" and bits < 16
    step = np.array((peaks.max() or 1.0) / top / (_MOST_FACTOR if has_factors else 1))
    step = power_of_two(step) if is_binary else step
    if has_factors:
        factors = np.clip(np.ceil(peaks / top / step), 1, _MOST_FACTOR)
    scales = units * step
    codes = np.clip(np.rint(table / (factors.astype(np.float32) * scales.astype(np.float32))), -top, top)
    return Embedding(
        codes.astype(np.int32 if bits > 16 else np.int16), factors.astype(np.int16), scales, bits
    )
