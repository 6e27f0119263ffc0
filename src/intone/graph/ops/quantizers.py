"""What a quantizer in a model computes. It works in float32, step by step, as the original does."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.graph.ops.elementwise import Elementwise

MODES: dict[str, Callable[[Array], Array]] = {
    "HALF_EVEN": np.rint,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "DOWN": np.trunc,
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
}
SIGN = "SIGN"  # 1 from zero up, and 0 below
COUNT = "COUNT"  # its constants are thresholds, and the code is how many of them a value reaches


@dataclass(frozen=True)
class Quantize(Elementwise):
    """From reals to codes. Its other inputs are constants along one axis: a scale and a zero point."""

    has_jumps = True
    low: int
    high: int
    mode: str = "HALF_EVEN"
    zero_first: bool = False  # QONNX adds the zero point before it rounds, and ONNX after

    def evaluate(self, *chunks: Array) -> Array:
        x, *constants = chunks
        if self.mode == COUNT:
            return sum(((x >= limit) for limit in constants), np.zeros((), np.float32))
        scale, zero_point = constants
        with np.errstate(over="ignore"):
            steps = x / scale + (zero_point if self.zero_first else 0)
        if self.mode == SIGN:
            return np.asarray(steps >= 0, np.float32)
        rounded = MODES[self.mode](steps) + (0 if self.zero_first else zero_point)
        return np.asarray(np.clip(rounded, self.low, self.high), np.float32)
