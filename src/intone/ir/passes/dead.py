"""Dead code: drop the values that no output depends on. Inputs stay, used or not."""

from intone.ir import Program


def remove_dead(program: Program) -> Program:
    live = {*program.outputs.values(), *program.inputs.values()}
    for value in reversed(program.values):
        if value in live:
            live.update(value.inputs)
    return Program(tuple(value for value in program.values if value in live), program.outputs)
