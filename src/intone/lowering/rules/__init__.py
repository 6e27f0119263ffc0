"""One rule for each canonical operator. Importing this package registers them."""

from intone.lowering.rules import (
    arithmetic,
    functions,
    gemm,
    integers,
    logic,
    movement,
    norms,
    quantizers,
    recurrent,
    reductions,
    resampling,
    selection,
    singular,
    softmax,
)

__all__ = [
    "arithmetic",
    "functions",
    "gemm",
    "integers",
    "logic",
    "movement",
    "norms",
    "quantizers",
    "recurrent",
    "reductions",
    "resampling",
    "selection",
    "singular",
    "softmax",
]
