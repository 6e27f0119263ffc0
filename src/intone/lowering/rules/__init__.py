"""One rule for each canonical operator. Importing this package registers them."""

from intone.lowering.rules import (
    arithmetic,
    functions,
    logic,
    movement,
    norms,
    products,
    quantizers,
    recurrent,
    reductions,
    resampling,
    selection,
    softmax,
    steep,
    whole,
)

__all__ = [
    "arithmetic",
    "functions",
    "logic",
    "movement",
    "norms",
    "products",
    "quantizers",
    "recurrent",
    "reductions",
    "resampling",
    "selection",
    "softmax",
    "steep",
    "whole",
]
