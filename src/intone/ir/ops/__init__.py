"""The closed set of integer operators."""

from intone.ir.ops.attention import Attention, Cache
from intone.ir.ops.blocked import Blocked, BlockGather, BlockMatMul, BlockWeights
from intone.ir.ops.elementwise import (
    Add,
    BitLength,
    Compare,
    Div,
    Elementwise,
    Isqrt,
    Max,
    Min,
    Mul,
    Select,
    Shift,
    Sub,
)
from intone.ir.ops.leaves import Constant, Input, constant, data_of
from intone.ir.ops.movement import Broadcast, Concat, Gather, Movement, Pad, Reshape, Slice, Transpose
from intone.ir.ops.norm import Normalize
from intone.ir.ops.products import Conv, MatMul
from intone.ir.ops.reductions import Pool, Reduce
from intone.ir.ops.rescaling import Lookup, Requantize, Threshold
from intone.ir.ops.selection import Nms, TopK
from intone.ir.ops.sequences import Scan
from intone.ir.ops.window import Window
from intone.ir.value import Operator

_ALL: tuple[type[Operator], ...] = (
    *(Input, Constant),
    *(Conv, MatMul),
    *(Add, Sub, Mul, Div, Min, Max, Shift, Isqrt, BitLength, Compare, Select),
    *(Requantize, Lookup, Threshold),
    *(Reduce, Pool, TopK, Nms, Scan),
    *(Reshape, Transpose, Slice, Concat, Pad, Gather, Broadcast),
    *(BlockMatMul, BlockGather, Normalize, Cache, Attention),
)
OPERATORS = {operator.name: operator for operator in _ALL}

__all__ = [
    "OPERATORS",
    "Add",
    "Attention",
    "BitLength",
    "BlockGather",
    "BlockMatMul",
    "BlockWeights",
    "Blocked",
    "Broadcast",
    "Cache",
    "Compare",
    "Concat",
    "Constant",
    "Conv",
    "Div",
    "Elementwise",
    "Gather",
    "Input",
    "Isqrt",
    "Lookup",
    "MatMul",
    "Max",
    "Min",
    "Movement",
    "Mul",
    "Nms",
    "Normalize",
    "Pad",
    "Pool",
    "Reduce",
    "Requantize",
    "Reshape",
    "Scan",
    "Select",
    "Shift",
    "Slice",
    "Sub",
    "Threshold",
    "TopK",
    "Transpose",
    "Window",
    "constant",
    "data_of",
]
