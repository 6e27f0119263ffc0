"""Rewrites of a program that keep every output bit."""

from collections.abc import Callable

from intone.ir import Program
from intone.ir.passes.common import merge_common
from intone.ir.passes.dead import remove_dead
from intone.ir.passes.hoist import hoist_requantize
from intone.ir.passes.layout import sink_transposes

PASSES: tuple[Callable[[Program], Program], ...] = (
    hoist_requantize,
    remove_dead,
    sink_transposes,
    merge_common,
    remove_dead,
)


def optimize(program: Program) -> Program:
    guards, typical = program.guards, program.typical
    for run in PASSES:
        program = run(program)
    return Program(program.values, program.outputs, guards, typical)
