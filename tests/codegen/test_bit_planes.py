"""Products on bit planes, and the operators between them, against the reference."""

import numpy as np
import pytest

from intone import Session
from intone.codegen import TARGETS, emit
from intone.codegen.bit_planes import with_planes
from intone.ir import Value, interpret, ops

from support.programs import TOKENS, as_model, model_of, samples, variable
from support.random_programs import low_bit_program
from support.targets import every_target


@pytest.mark.parametrize("seed", range(60))
def test_planes_keep_every_bit(seed):
    program = low_bit_program(seed)
    packed = with_planes(program)
    assert any(value.op.name == "popcount" for value in packed.values)
    for codes in samples(program, seed):
        np.testing.assert_equal(interpret(packed, codes), interpret(program, codes))


@every_target
@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed, target):
    program = low_bit_program(seed)
    session = Session(as_model(program), 3, target=target)
    for codes in samples(program, seed):
        np.testing.assert_equal(session.run_integer(codes), interpret(program, codes))


@every_target
def test_no_tally_overflows(target):
    inputs = [variable(f"x{high}", [TOKENS, 4104], 0, high) for high in (1, 2, 3)]
    columns = [np.tile(row, (4104, 1)) for row in ([1, -1], [1, -1, 0], [3, -3, 2, 1])]
    model = model_of(*(Value(ops.MatMul(), x, ops.constant(w)) for x in inputs for w in columns))
    assert {call.kind.split()[0] for call in emit(model.program, TARGETS[target]).calls} == {
        "map",
        "popcount",
    }
    session = Session(model, target=target)
    for codes in samples(model.program, 0):
        np.testing.assert_equal(session.run_integer(codes), interpret(model.program, codes))
