"""One small model of each kind, made once."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from intone.ir import Value, ops

from support.networks import Net, residual_network
from support.programs import as_model, model_of, random_program, requantize, variable, window
from support.transformers import encoder, sentences


def _quantized(build, **options):
    with tempfile.TemporaryDirectory() as folder:
        net = Net(Path(folder, "model.onnx"))
        return net.quantize(build(net), **options)


def _layers():
    """Weights of every width up to a byte and beyond, with the extremes, against each type of codes."""
    rng, results = np.random.default_rng(0), []
    narrow = requantize(shift=6, zero_point=100, y_min=0, y_max=255)
    for bits, (low, high) in zip(
        (1, 2, 3, 4, 5, 7, 8, 12), [(0, 255), (-128, 127), (-900, 900)] * 3, strict=False
    ):

        def weights(*shape, half=1 << bits >> 1):
            return ops.constant(
                rng.choice([-half, -half, half - 1, *range(-half, half, half // 4 + 1)], shape)
            )

        x = variable(f"x{bits}", [1, 4, 3, 5], low, high)
        y = Value(narrow, Value(ops.Conv(window([3, 3], pad=1), np.array([7])), x, weights(7, 3, 3, 5)))
        results.append(Value(ops.Conv(window([2, 2]), np.array([0]), 7), y, weights(7, 2, 2, 1)))
    return model_of(*results)


KINDS = {
    "cnn": lambda: _quantized(residual_network),
    "transformer": lambda: _quantized(encoder, samples=sentences([3, 9, 16, 12, 5, 16])),
    "layers": _layers,
    "random": lambda: as_model(random_program(7)),
}


@functools.cache
def small_model(kind):
    return KINDS[kind]()
