"""Generated code against the interpreter, and convolutions that reach each kind of kernel."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from intone import Session
from intone.codegen import TARGETS, Target
from intone.codegen.templates import environment
from intone.core import channels
from intone.core.dims import symbol
from intone.ir import Value, interpret, ops
from intone.runtime import runnable_targets

from support.programs import model_of, samples, variable, window


def template(name):
    """One beside this file. A target takes it in place of a name."""
    return environment("intone.codegen").from_string(Path(__file__).with_name(name).read_text())


def _emulated(target):
    """The same tiles and packing without the instructions, so that any processor runs them."""
    return Target(
        f"{target.name}-emulated", replace(target.isa, header=template("emulated.h.j2")), target.costs
    )


EMULATED = {
    target.name: target
    for target in (_emulated(TARGETS[name]) for name in ("avx2", "avx-vnni", "avx512-vnni"))
}
with_emulated = pytest.mark.usefixtures("emulated_targets")


def every_target(test):
    """Those that this machine runs, and the emulated ones."""
    names = [*EMULATED, *(target.name for target in runnable_targets())]
    return with_emulated(pytest.mark.parametrize("target", names)(test))


def check(model, target, threads=1, seed=0, more=()):
    session = Session(model, threads, target=target)
    for codes in (*samples(model.program, seed), *more):
        np.testing.assert_equal(session.run_integer(codes), interpret(model.program, codes))


# The input's shape and range, the outputs (0 for depthwise), the window, and the weights' limit.
_CONVOLUTIONS = {
    "winograd": [
        ([1, 17, 23, 21], (0, 255), 19, window([3, 3], pad=1), 127),
        ([symbol("images", 3), 14, 10, 32], (-128, 127), 16, window([3, 3]), 127),
        ([1, 2, 30, 40], (0, 255), 32, window([3, 3], pad=1), 127),
        ([1, 28, 2, 33], (-3, 300), 24, window([3, 3], pad=1), 127),
        ([1, 7, 9, 20], (-8000, 8000), 16, window([3, 3], pad=2), 50),
        ([1, 20, 15, 96], (-32768, 32767), 24, window([3, 3], pad=1), 127),
        ([1, 12, 20, 64], (0, 65535), 32, window([3, 3], pad=1), 127),
        ([1, 7, 7, 219], (0, 255), 139, window([3, 3], pad=1), 100),
    ],
    "line_buffer": [
        ([1, 21, 19, 3], (0, 255), 9, window([7, 7], 2, pad=3), 64),
        ([symbol("images", 3), 30, 41, 1], (-128, 127), 8, window([5, 5], pad=2), 127),
        ([2, 9, 11, 5], (0, 65535), 3, ops.Window((2, 3), (1, 2), (2, 1), (0, 4), (2, 0)), 300),
        ([1, 3001, 3], (0, 255), 17, window([9], 2, pad=4), 127),
        ([1, 5, 1000, 9], (0, 255), 4, window([3, 2], pad=1), 64),
        ([1, 4, 4, 70], (-(2**27), 2**27), 40, window([3, 3], 2, pad=1), 127),
    ],
    "depthwise": [
        ([symbol("images", 3), 19, 23, 21], (0, 255), 0, window([3, 3], pad=1), 127),
        ([1, 20, 17, 8], (-128, 127), 0, window([3, 3], 2, pad=1), 127),
        ([1, 9, 14, 35], (-32768, 32767), 0, window([5, 5], 3, 2, pad=4), 127),
        ([1, 2, 1, 3], (0, 255), 0, window([7, 4], pad=3), 32767),
        ([2, 50, 16], (0, 15), 0, window([1], 2), 7),
        ([1, 8, 31, 18], (-3, 200), 0, window([2, 7], 3, 2, pad=5), 127),
        ([1, 6, 7, 9], (0, 65535), 0, window([3, 3], pad=1), 127),
    ],
}


def convolutions(family, is_open=False):
    """Where they are open, the sizes above are their bounds."""
    rng, outputs = np.random.default_rng(0), []
    for index, (shape, ends, count, sliding, limit) in enumerate(_CONVOLUTIONS[family]):
        if is_open:
            leasts = np.subtract(sliding.reach, np.add(sliding.before, sliding.after)).clip(1).tolist()
            space = (
                symbol(f"n{index}_{i}", *pair) for i, pair in enumerate(zip(shape[1:-1], leasts, strict=True))
            )
            shape = [shape[0], *space, shape[-1]]
        size = (count, *sliding.kernel, shape[-1]) if count else (shape[-1], *sliding.kernel, 1)
        pad = channels.along(rng.integers(*ends, shape[-1]), -1, len(shape))
        conv, x = ops.Conv(sliding, pad, 1 if count else shape[-1]), variable(f"x{index}", shape, *ends)
        outputs.append(Value(conv, x, ops.constant(rng.integers(-limit, limit, size, endpoint=True))))
    return model_of(*outputs)


def transposes():
    """The first five go in blocks. The others are too small, uneven or open."""
    cases = [
        ([8, 16], 255, (1, 0)),
        ([1, 197, 3, 32], 2**15, (0, 2, 3, 1)),
        ([symbol("images", 3), 9, 48], 2**20, (0, 2, 1)),
        ([1, 11, 64, 65], 127, (0, 2, 3, 1)),
        ([3, 2, 15, 16], 2**40, (1, 0, 3, 2)),
        ([7, 16], 255, (1, 0)),
        ([8, 17], 255, (1, 0)),
        ([4099, 16], 255, (1, 0)),
        ([symbol("tokens", 16), 32], 255, (1, 0)),
    ]
    return model_of(
        *(
            Value(ops.Transpose(order), variable(f"x{index}", shape, 0, most))
            for index, (shape, most, order) in enumerate(cases)
        )
    )
