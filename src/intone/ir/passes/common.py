"""Common subexpressions: the same operator on the same inputs is computed once."""

from collections.abc import Hashable, Sequence

from intone.ir import Program, Value
from intone.ir.passes.rewrite import rebuilt, rewrite


def merge_common(program: Program) -> Program:
    seen: dict[Hashable, Value] = {}

    def merge(value: Value, inputs: Sequence[Value]) -> Value:
        key = (value.op.key, *inputs)
        if key not in seen:
            seen[key] = rebuilt(value, inputs)
        return seen[key]

    return rewrite(program, merge)
