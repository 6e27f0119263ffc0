"""Joining groups that work row by row into one kernel, such as a normalisation's or all of attention's.

The kernel takes a few rows through every group in turn, so what passes between them stays in the cache.
"""

from collections.abc import Iterator, Sequence

from intone.codegen.fusion import Group, picks_rows, storage
from intone.ir import Program, Value, ops

Chain = Sequence[Group]


def goes_by_rows(group: Group) -> bool:
    anchor = group.anchor
    if anchor and isinstance(anchor.op, ops.MatMul):
        return anchor.inputs[1].rank > 2 or ops.data_of(anchor.inputs[1]) is None
    return anchor is None or isinstance(anchor.op, ops.Reduce)


def link(groups: Sequence[Group]) -> list[Chain]:
    """In an order in which they can run. A chain waits until its last group is due."""
    chains: dict[Group, list[Group]] = {}  # by their last groups
    home: dict[Value, Group] = {}  # the last group of each value's chain
    growing: set[Group] = set()  # the chains that nothing else has needed yet
    position = {group: index for index, group in enumerate(groups)}
    for group in groups:
        reads = [(home[storage(x)], is_own_row) for x, is_own_row in _reads(group) if storage(x) in home]
        growing -= {last for last, is_own_row in reads if not is_own_row}
        joined = growing & {last for last, _ in reads}
        growing -= joined
        chains[group] = sorted(
            [group, *(own for last in joined for own in chains.pop(last))], key=position.__getitem__
        )
        home.update({value: group for own in chains[group] for value in own.values})
        if goes_by_rows(group):
            growing.add(group)
    return list(chains.values())


def inner_values(chain: Chain, program: Program) -> list[Value]:
    """Those that pass from one of its groups to another, and nowhere else."""
    own, results = {value for group in chain for value in group.values}, set(program.outputs.values())
    stored = (value for group in chain for value in group.stored)
    return [value for value in stored if value not in results and own.issuperset(program.users[value])]


def _reads(group: Group) -> Iterator[tuple[Value, bool]]:
    """Each input, and whether each row of the result needs only the same row of it."""
    for value in group.values:
        for index, x in enumerate(value.inputs):
            is_whole = index == 1 if isinstance(value.op, ops.MatMul) else picks_rows(value)
            is_alike = x is storage(x) and x.shape[:-1] == group.shape[:-1]
            yield x, goes_by_rows(group) and is_alike and not is_whole
