"""A quantized .tflite file into a program with the arithmetic of TFLite Micro's reference kernels."""

from intone.lowering.tflite import (  # noqa: F401  (registers their rules)
    arithmetic,
    functions,
    movement,
    products,
    recurrent,
    reductions,
    resizing,
    sigmoids,
    softmax,
)
