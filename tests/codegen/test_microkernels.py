"""A microkernel of another kind takes one record and one template, and no change to any kernel."""

from dataclasses import replace

import numpy as np
import pytest

from intone.codegen import TARGETS, emit
from intone.codegen.targets.microkernel import INT8
from intone.core.dims import symbol
from intone.core.weight_pairs import PAIR_LIMIT
from intone.ir import Value, ops

from support.programs import model_of, variable, window
from support.sanitizers import run_sanitized
from support.targets import EMULATED, template


def by_rows(weights, columns, depth):
    groups, outputs, length = weights.shape
    filled = np.pad(weights, ((0, 0), (0, -outputs % columns), (0, -length % depth)))
    return filled.reshape(groups, -1, columns, filled.shape[2]).swapaxes(2, 3)


def weights(*shape, high=100):
    return ops.constant(np.random.default_rng(0).integers(-100, high, shape, endpoint=True))


@pytest.mark.linux
@pytest.mark.parametrize("loads_tiles", [False, True])
def test_a_tile_instruction_fits(loads_tiles, tmp_path, monkeypatch):
    tiled = replace(
        INT8,
        name="tiled",
        depth=16,
        tiles=[(4, 2)],
        is_exact=lambda weights, largest: weights.max() <= 100,
        pack=by_rows,
        template=template("tile_microkernel.j2"),
        loads_tiles=loads_tiles,
    )
    usual = EMULATED["avx512-vnni-emulated"]
    target = replace(usual, isa=replace(usual.isa, microkernels=(tiled, *usual.isa.microkernels)))
    monkeypatch.setitem(TARGETS, target.name, target)
    image, pad = variable("image", [1, 9, 11, 5], -128, 127), np.array([3])
    model = model_of(
        Value(ops.MatMul(), variable("open", [symbol("n", 11), 32]), weights(32, 45)),
        Value(ops.Conv(window([3, 3], pad=1), pad), image, weights(7, 3, 3, 5)),
        Value(ops.Conv(window([2, 2], 2), pad, 5), image, weights(10, 2, 2, 1)),
        Value(ops.MatMul(), variable("few", [3, 32]), weights(32, 45)),
        Value(ops.MatMul(), variable("inexact", [8, 32]), weights(32, 45, high=127)),
    )
    assert [call.kind.split()[1] for call in emit(model.program, target).calls] == 3 * ["tiled"] + 2 * [
        "int8"
    ]
    run_sanitized(model.program, target, tmp_path)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("excess", "name"), [(0, "int8"), (1, "int16")])
def test_the_quantizers_limit_is_that_of_avx2(sign, excess, name):
    pairs = sign * np.tile([[64], [PAIR_LIMIT - 64 + excess]], (4, 1))
    model = model_of(Value(ops.MatMul(), variable("x", [1, 8]), ops.constant(pairs)))
    assert [call.kind.split()[1] for call in emit(model.program, TARGETS["avx2"]).calls] == [name]
