"""Where a program keeps one row, as a classifier keeps its first token, its last layers compute only that."""

import functools

from intone.codegen.skipping.axes import resized, sliced, sources
from intone.ir import Program, Value, ops
from intone.ir.program import in_order

_Row = tuple[int, int]  # an axis, and a position along it


def without_dead_rows(program: Program) -> Program:
    rows = _only_rows(program)
    if not any(value.op.is_product for value in rows):
        return program
    new: dict[Value, Value] = {}

    @functools.cache
    def row_of(x: Value, row: _Row | None) -> Value:
        return new[x] if row is None or x in rows else sliced(new[x], {row[0]: 1}, row[1])

    for value in program.values:
        if value in rows:
            inputs = list(map(row_of, value.inputs, _needs(value, rows[value])))
            new[value] = resized(value, {rows[value][0]: 1}, inputs)
        elif value.inputs and value.inputs[0] in rows:  # this picked the row
            new[value] = value.part(ops.Reshape(value.shape), new[value.inputs[0]])
        else:
            new[value] = value.part(value.op, *map(new.__getitem__, value.inputs)) if value.inputs else value
    outputs = {name: new[y] for name, y in program.outputs.items()}
    return Program(in_order(list(new.values())), outputs, program.guards, program.typical)


def _only_rows(program: Program) -> dict[Value, _Row]:
    """The values of which all readers need the same row."""
    needed: dict[Value, set[_Row | None]] = {value: set() for value in program.values}
    for y in program.outputs.values():
        needed[y].add(None)
    rows = {}
    for value in reversed(program.values):
        row = next(iter(needed[value])) if len(needed[value]) == 1 else None
        if row and sources(value, row[0]) is not None:
            rows[value] = row
        for x, need in zip(value.inputs, _needs(value, rows.get(value)), strict=True):
            needed[x].add(need)
    return rows


def _needs(value: Value, row: _Row | None) -> list[_Row | None]:
    """Of each input, for this row of the value or for all."""
    if row is None:
        return [None if index else _picked(value) for index in range(len(value.inputs))]
    axes = sources(value, row[0]) or {}
    return [(axes[index], row[1]) if index in axes else None for index in range(len(value.inputs))]


def _picked(value: Value) -> _Row | None:
    op, x = value.op, value.inputs[0]
    if isinstance(op, ops.Slice) and set(op.strides) == {1}:
        cut = [axis for axis, size in enumerate(op.sizes) if size != x.shape[axis]]
        start = op.starts[cut[0]] if len(cut) == 1 and op.sizes[cut[0]] == 1 else None
        return (cut[0], start) if isinstance(start, int) and cut[0] < x.rank - 1 else None
    return None
