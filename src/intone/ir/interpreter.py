"""The reference interpreter. A backend is right exactly when it gives these numbers."""

from collections.abc import Iterator, Mapping

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.ir.ops import Cache, Input
from intone.ir.program import Program
from intone.ir.value import Value

State = dict[Value, Array]  # the caches, which pass from one run to the next


def trace(
    program: Program, codes: Mapping[str, Array], state: State | None = None
) -> Iterator[tuple[Value, Array]]:
    """Every value of one sample, in order. The codes must have the inputs' shapes and ranges."""
    lengths: dict[str, int] = {}
    for name, value in program.inputs.items():
        lengths |= dims.lengths_in(value.shape, codes[name].shape)
    live: dict[Value, Array] = {}
    state = {} if state is None else state
    for value in program.values:
        arrays = [codes[value.op.label]] if isinstance(value.op, Input) else [live[v] for v in value.inputs]
        shape = dims.resolve(value.shape, lengths)
        if isinstance(value.op, Cache):
            arrays.append(state.setdefault(value, np.zeros(shape, np.int64)))
        live[value] = np.asarray(value.op.at(lengths).evaluate(arrays, shape), np.int64)
        yield value, live[value]
        for source in set(value.inputs):
            if program.users[source][-1] is value:
                del live[source]


def interpret(program: Program, codes: Mapping[str, Array], state: State | None = None) -> dict[str, Array]:
    wanted = set(program.outputs.values())
    results = {value: array for value, array in trace(program, codes, state) if value in wanted}
    return {name: results[value].astype(value.dtype, order="C") for name, value in program.outputs.items()}
