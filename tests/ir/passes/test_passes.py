import numpy as np
import pytest

from intone.codegen.fusion import fuse
from intone.ir import Program, Value, interpret, ops
from intone.ir.passes import PASSES, optimize
from intone.ir.passes.common import merge_common
from intone.ir.passes.dead import remove_dead

from support.networks import residual_network, values_of
from support.programs import requantize, samples, variable, window
from support.random_programs import random_program


@pytest.mark.parametrize("seed", range(150))
def test_every_pass_keeps_every_bit(seed):
    program = chained = random_program(seed)
    rewritten = [run(program) for run in set(PASSES)] + [chained := run(chained) for run in PASSES]
    # A pass that finds nothing to do gives the very same values again.
    distinct = {(other.values, *other.outputs.items()): other for other in rewritten}
    for codes in samples(program, seed):
        expected = interpret(program, codes)
        for other in distinct.values():
            np.testing.assert_equal(interpret(other, codes), expected)


def names(program):
    return [value.op.name for value in program.values if value.inputs]


def narrowing(x, **constants):
    return Value(requantize(**{"shift": 12, "y_min": 0, "y_max": 255} | constants), x)


WIDE = variable("x", [1, 4, 4, 2], -(2**20), 2**20)


def pooled(x):
    return Value(ops.Pool("max", window([2, 2], stride=2, pad=1), np.array([-(2**20)])), x)


def test_a_requantize_rises_through_clamps_pools_and_movement():
    moved = Value(ops.Reshape((9, 2)), pooled(Value(ops.Max(), WIDE, ops.constant(7, 4))))
    result = optimize(Program.computing({"y": narrowing(moved, multiplier=[[1, 3]])}, []))
    assert names(result) == ["requantize", "pool", "reshape"]


def test_a_falling_requantize_stays_after_max_pooling():
    result = optimize(Program.computing({"y": narrowing(pooled(WIDE), multiplier=-1)}, []))
    assert names(result) == ["pool", "requantize"]


def test_equal_needs_merge_and_others_stay_apart():
    outputs = {
        "a": narrowing(pooled(WIDE)),
        "b": narrowing(Value(ops.Reshape((32,)), WIDE)),
        "c": narrowing(WIDE, shift=9),
    }
    hoisted = [v for v in optimize(Program.computing(outputs, [])).values if isinstance(v.op, ops.Requantize)]
    assert [v.inputs[0].op.name for v in hoisted] == ["input", "input"]


def test_a_requantize_splits_at_a_concat():
    joined = Value(ops.Concat(3), WIDE, variable("other", WIDE.shape, 0, 2**18))
    result = optimize(Program.computing({"y": narrowing(joined, multiplier=[[[[1, 2, 3, 4]]]])}, []))
    assert names(result) == ["requantize", "requantize", "concat"]


def test_dead_and_repeated_values_go_but_inputs_stay():
    unused = variable("unused", [1])
    twice = Value(ops.Add(), pooled(WIDE), pooled(WIDE))
    result = remove_dead(merge_common(Program.computing({"y": twice}, [unused, narrowing(WIDE)])))
    assert names(result) == ["pool", "add"]
    assert list(result.inputs) == ["unused", "x"]


def test_a_network_has_one_transpose_and_stores_no_accumulator(net):
    model = net.quantize(residual_network(net))
    assert [v.inputs[0].op.name for v in values_of(model, ops.Transpose)] == ["input"]
    stored = [value for group in fuse(model.program) for value in group.stored]
    assert [v for v in stored if v.dtype.itemsize > 2] == list(model.program.outputs.values())


def test_transposes_from_tensorflow_all_cancel(net):
    def layer(x, inputs):
        return net.Relu(
            net.Transpose(net.conv(net.Transpose(x, perm=[0, 3, 1, 2]), inputs, 8), perm=[0, 2, 3, 1])
        )

    x = layer(net.input([1, 6, 5, 3]), 3)
    model = net.quantize(net.Add(layer(net.Mul(x, net.normal(8)), 8), x))
    assert not values_of(model, ops.Transpose)
    assert net.sqnr(model) > 33
