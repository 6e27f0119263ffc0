"""One reader for each ONNX operator. Importing this package registers them."""

from intone.frontend.readers import (
    arithmetic,
    attention,
    functions,
    gathers,
    logic,
    movement,
    norms,
    products,
    qlinear,
    qonnx,
    quantizers,
    reductions,
    resize,
    transposed,
    whole,
)

__all__ = [
    "arithmetic",
    "attention",
    "functions",
    "gathers",
    "logic",
    "movement",
    "norms",
    "products",
    "qlinear",
    "qonnx",
    "quantizers",
    "reductions",
    "resize",
    "transposed",
    "whole",
]
