"""A whole program: values in the order in which they are computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from intone.core.dims import Open
from intone.ir.ops import Constant, Input, Scan
from intone.ir.value import Value, require


@dataclass(frozen=True, eq=False)
class Program:
    """Computes one sample."""

    values: tuple[Value, ...]
    outputs: Mapping[str, Value]

    def __post_init__(self) -> None:
        defined: set[Value] = set()
        for value in self.values:
            require(value not in defined, "a value is defined twice")
            require(defined.issuperset(value.inputs), f"{value.op.name} uses a value before it is defined")
            defined.add(value)
            for dim in value.shape:
                if isinstance(dim, Open):
                    known = self.symbols.get(dim.symbol) == dim.bound
                    require(known, f"no input gives the open dimension {dim} its length")
        require(self.outputs, "the program has no output")
        require(defined.issuperset(self.outputs.values()), "an output is never defined")
        count = sum(isinstance(value.op, Input) for value in self.values)
        require(count == len(self.inputs), "two inputs have the same name")

    @staticmethod
    def computing(outputs: Mapping[str, Value], first: Iterable[Value]) -> "Program":
        """The program of `first` (its inputs, at least), `outputs` and whatever they need."""
        return Program(in_order([*first, *outputs.values()]), outputs)

    @cached_property
    def inputs(self) -> dict[str, Value]:
        return {value.op.label: value for value in self.values if isinstance(value.op, Input)}

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The bound of each open dimension's symbol."""
        every = (dim for value in self.inputs.values() for dim in value.shape)
        return {d.symbol: d.bound for d in every if isinstance(d, Open) and (d.factor, d.offset) == (1, 0)}

    @property
    def constants(self) -> list[Value]:
        inner = (x for value in self.values if isinstance(value.op, Scan) for x in value.op.body)
        return [value for value in (*self.values, *inner) if isinstance(value.op, Constant)]

    @cached_property
    def users(self) -> dict[Value, list[Value]]:
        users: dict[Value, list[Value]] = {value: [] for value in self.values}
        for value in self.values:
            for source in dict.fromkeys(value.inputs):
                users[source].append(value)
        return users


def in_order(roots: Sequence[Value]) -> tuple[Value, ...]:
    """The roots in their order, each preceded by whatever it needs that has not come yet."""
    done: dict[Value, None] = {}
    stack = list(reversed(roots))
    while stack:
        missing = [source for source in stack[-1].inputs if source not in done]
        if missing:
            stack.extend(reversed(missing))
        else:
            done[stack.pop()] = None
    return tuple(done)
