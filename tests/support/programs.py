"""Small integer programs, and inputs that push them to their limits."""

import numpy as np

from intone import Model
from intone.core import dims
from intone.core.dims import symbol
from intone.core.encoding import Encoding
from intone.ir import Program, Value, ops
from intone.model import Port

TOKENS = symbol("tokens", 9)


def variable(name, shape, low=0, high=255):
    return Value(ops.Input(name, tuple(shape), low, high))


def window(kernel, stride=1, dilation=1, pad=0):
    rank = len(kernel)
    return ops.Window(tuple(kernel), (stride,) * rank, (dilation,) * rank, (pad,) * rank, (pad,) * rank)


def requantize(**given):
    limits = {"lo": -(2**40), "hi": 2**40, "y_min": -(2**62), "y_max": 2**62}
    return ops.Requantize(
        **limits | {"origin": 0, "multiplier": 1, "offset": 0, "shift": 0, "zero_point": 0} | given
    )


def as_model(program):
    return Model(program, *ports_of(program))


def ports_of(program):
    """With unit encodings and no batch axis."""

    def ports(values):
        return tuple(Port(name, "float32", v.shape, None, Encoding(1.0)) for name, v in values.items())

    inputs = tuple(Port(p.name, "int64", p.shape, None, p.encoding) for p in ports(program.inputs))
    return inputs, ports(program.outputs)


def model_of(*outputs):
    program = Program.computing({f"y{i}": value for i, value in enumerate(outputs)}, [])
    return as_model(program)


def samples(program, seed):
    """All lowest, all highest, a random mix of the two, and uniform; at the bound and at other lengths."""
    rng = np.random.default_rng(seed)
    for kind in ("low", "high", "ends", "uniform", "uniform"):
        wanted = {name: int(rng.integers(1, n + 1)) for name, n in program.symbols.items() if kind != "high"}
        lengths = program.lengths_near(wanted)
        codes = {}
        for name, value in program.inputs.items():
            shape, low, high = dims.resolve(value.shape, lengths), value.range.least, value.range.most
            picks = {"low": [low], "high": [high], "ends": [low, high]}.get(kind)
            array = rng.choice(picks, shape) if picks else rng.integers(low, high, shape, endpoint=True)
            codes[name] = array.astype(value.dtype)
        yield codes
