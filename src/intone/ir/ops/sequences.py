"""A recurrence along the first axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.ops.attention import Cache
from intone.ir.ops.blocked import Blocked
from intone.ir.ops.leaves import Input
from intone.ir.ops.norm import Normalize
from intone.ir.value import Operator, Value, require


@dataclass(frozen=True, eq=False)
class Scan(Operator):
    """Runs a body once for each position along the first axis of some sequences.

    Its inputs are the sequences, and then the first states, whose first axis is 1. The body has an input for
    each, in that order, and a result for each state. Its inputs declare the states' ranges, and the proof
    shows that one step keeps them. The result has the states after each step, joined along the last axis.
    """

    name = "scan"
    arity = None
    body: tuple[Value, ...]
    results: tuple[int, ...]  # positions in the body
    reverse: bool = False  # it starts at the last position

    @property
    def parameters(self) -> list[Value]:
        return [value for value in self.body if isinstance(value.op, Input)]

    @property
    def states(self) -> list[Value]:
        return self.parameters[-len(self.results) :]

    def shape(self, inputs: Sequence[Value]) -> Shape:
        known = all(0 <= position < len(self.body) for position in self.results)
        require(
            known and len(inputs) == len(self.parameters) > len(self.results) > 0,
            "its body does not match it",
        )
        require(not any(value.symbols for value in self.body), "its body has a symbolic dimension")
        is_plain = not any(isinstance(value.op, Blocked | Normalize | Cache) for value in self.body)
        require(is_plain, "its body has an operator of language models")
        length, count = inputs[0].shape[0], len(inputs) - len(self.results)
        for index, (x, parameter) in enumerate(zip(inputs, self.parameters, strict=True)):
            matches = parameter.shape[0] == 1 and x.shape == (
                length if index < count else 1,
                *parameter.shape[1:],
            )
            require(matches and x.rank > 1, "an input's shape does not match its body")
        after = [self.body[position].shape for position in self.results]
        require(after == [state.shape for state in self.states], "a step changes the shape of a state")
        require(
            len({shape[:-1] for shape in after}) == 1, "its states differ along another axis than the last"
        )
        return (length, *after[0][1:-1], sum(shape[-1] for shape in after))

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        given = (*inputs, *(self.body[position] for position in self.results))
        for x, inner in zip(given, (*self.parameters, *self.states), strict=True):
            inside = inner.range.least <= x.range.least and x.range.most <= inner.range.most
            require(inside, f"the range {x.range} is not within the {inner.range} that its body declares")
        sizes, last = dims.fixed([state.shape[-1] for state in self.states]), inputs[0].rank - 1
        low, high = (
            np.array([(state.range.least, state.range.most) for state in self.states]).repeat(sizes, 0).T
        )
        return Interval(*(channels.along(end, last, last + 1) for end in (low, high)))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        count = len(arrays) - len(self.results)
        states, result = arrays[count:], np.empty(shape, np.int64)
        for at in range(shape[0])[:: -1 if self.reverse else 1]:
            live = dict(
                zip(self.parameters, (*(x[at : at + 1] for x in arrays[:count]), *states), strict=True)
            )
            for value in (value for value in self.body if value not in live):
                computed = value.op.evaluate([live[x] for x in value.inputs], dims.fixed(value.shape))
                live[value] = np.asarray(computed, np.int64)
            states = [live[self.body[position]] for position in self.results]
            result[at] = np.concatenate(states, -1)[0]
        return result

    def steps(self, inputs: Sequence[Value]) -> int:
        return -(-sum(value.cost for value in self.body) // sum(dims.capacity(x.shape) for x in self.states))
