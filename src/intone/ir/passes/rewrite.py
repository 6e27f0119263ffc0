"""What every pass does: rebuild a program value by value."""

from collections.abc import Callable, Sequence

from intone.ir import Program, Value


def rewrite(program: Program, rule: Callable[[Value, Sequence[Value]], Value]) -> Program:
    """Replace each value by what `rule` makes of it and of its inputs' replacements.

    Each new value is proven as it is made. What a rule leaves unused stays, for `remove_dead`.
    """
    new: dict[Value, Value] = {}
    for value in program.values:
        new[value] = rule(value, [new[source] for source in value.inputs])
    return Program.computing({name: new[value] for name, value in program.outputs.items()}, new.values())


def rebuilt(value: Value, inputs: Sequence[Value]) -> Value:
    """The same operator on other inputs."""
    return value if tuple(inputs) == value.inputs else Value(value.op, *inputs, origin=value.origin)
