"""What a run costs, from the program alone. docs/usage.md has the formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from intone.core import dims
from intone.errors import IntoneError, suggestion
from intone.ir import Program, Value
from intone.model.ports import Batch, Port


@dataclass(frozen=True)
class Cost:
    """Of one call. It is the same for every target and every input of those shapes."""

    operations: int
    multiply_accumulates: int  # among those
    bytes: int  # of every result, as if no operators were fused
    constant_bytes: int


def cost_of(program: Program, batch: Batch) -> Cost:
    work = {value: batch.count * value.cost_at(batch.lengths) for value in program.values}
    return Cost(
        sum(work.values()),
        sum(count for value, count in work.items() if value.op.is_product),
        batch.count * sum(bytes_at(value, batch.lengths) for value, count in work.items() if count),
        program.constant_bytes,
    )


def bytes_at(value: Value, lengths: Mapping[str, int]) -> int:
    return math.prod(dims.resolve(value.shape, lengths)) * value.dtype.itemsize


def batch_of(program: Program, inputs: Sequence[Port], shapes: Any) -> Batch:
    """A call with these shapes for some of the inputs. What they leave open is at its bound."""
    shapes, names = {} if shapes is None else shapes, [port.name for port in inputs]
    if not isinstance(shapes, Mapping):
        raise IntoneError(f"shapes cannot be {shapes!r}: it must map the names of inputs to their shapes.")
    for name, shape in shapes.items():
        if name not in names:
            raise IntoneError(f'shapes: the model has no input "{name}".{suggestion(name, names)}')
        if not isinstance(shape, list | tuple) or not all(
            isinstance(n, Integral) and int(n) >= 0 for n in shape
        ):
            raise IntoneError(
                f'shapes: "{name}" cannot be {shape!r}: it must be a list of sizes, such as [1, 32].'
            )
    given = [port for port in inputs if port.name in shapes]
    batch = Batch.of(given, [tuple(map(int, shapes[port.name])) for port in given], program.guards)
    return Batch(batch.count, {**program.symbols, **batch.lengths})
