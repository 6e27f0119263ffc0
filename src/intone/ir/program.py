"""A whole program: values in the order in which they are computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from intone.core import dims
from intone.core.dims import Lengths, Symbol
from intone.core.guards import Guard, nearest_lengths
from intone.ir.ops import Attention, Blocked, Cache, Constant, Input, Scan
from intone.ir.value import Value, check_size, require


@dataclass(frozen=True, eq=False)
class Program:
    """Computes one sample."""

    values: tuple[Value, ...]
    outputs: Mapping[str, Value]
    # The proof holds without them, but the results would not be the original's.
    guards: tuple[Guard, ...] = ()
    typical: Lengths = field(default_factory=dict)  # what its code is tuned for; else the bounds

    def __post_init__(self) -> None:
        defined: set[Value] = set()
        for value in self.values:
            require(value not in defined, "a value is defined twice")
            require(defined.issuperset(value.inputs), f"{value.op.name} uses a value before it is defined")
            defined.add(value)
            plain = value.inputs[::3] if isinstance(value.op, Attention) else value.inputs
            require(not any(isinstance(x.op, Cache) for x in plain), "only attention can read a cache")
        used = {x for value in self.values for x in value.symbols}
        for symbol in used.union(dims.symbols_in(guard.condition for guard in self.guards)):
            require(symbol in self.lengths, f"no input gives the dimension {symbol} its length")
        require(len(self.symbols) == len(self.lengths), "two dimensions have the same name")
        for guard in self.guards:
            check_size(guard.condition)
        require(self.outputs, "the program has no output")
        require(defined.issuperset(self.outputs.values()), "an output is never defined")
        require(set(self.caches).isdisjoint(self.outputs.values()), "only attention can read a cache")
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
    def lengths(self) -> list[Symbol]:
        """The symbols, which the inputs' sizes show."""
        found = (dims.length_of(dim) for value in self.inputs.values() for dim in value.shape)
        return list(dict.fromkeys(filter(None, found)))

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The bound of each."""
        return {symbol.name: symbol.bound for symbol in self.lengths}

    def lengths_near(self, wanted: Lengths) -> dict[str, int]:
        """Those that it takes. What is not named goes to its bound."""
        return nearest_lengths(self.lengths, self.guards, wanted)

    @property
    def constants(self) -> list[Value]:
        inner = (x for value in self.values if isinstance(value.op, Scan) for x in value.op.body)
        return [value for value in (*self.values, *inner) if isinstance(value.op, Constant)]

    @property
    def constant_bytes(self) -> int:
        """Tied weights count once."""
        packed = {
            x.op.weights.codes.ctypes.data: x.op.weights for x in self.values if isinstance(x.op, Blocked)
        }
        return sum(x.nbytes for x in self.constants) + sum(x.nbytes for x in packed.values())

    @property
    def caches(self) -> list[Value]:
        return [value for value in self.values if isinstance(value.op, Cache)]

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
