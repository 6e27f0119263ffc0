"""One reader for each ONNX operator. Importing this package registers them."""

from intone.frontend.readers import (
    arithmetic,
    attention,
    functions,
    logic,
    movement,
    norms,
    products,
    qlinear,
    qonnx,
    quantizers,
    reductions,
)

__all__ = [
    "arithmetic",
    "attention",
    "functions",
    "logic",
    "movement",
    "norms",
    "products",
    "qlinear",
    "qonnx",
    "quantizers",
    "reductions",
]
