"""Grouping values into kernels.

A group is one anchor, and the elementwise values that follow it in registers. Groups that work row by row
join in a chain, such as a normalisation's or all of attention's. Its kernel takes a few rows through every
group in turn, so what passes between them stays in the cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from intone.codegen.bit_planes import Plane, Popcount
from intone.ir import Program, Shape, Value, ops

_ANCHORS = (ops.Conv, ops.MatMul, ops.BlockMatMul, ops.Pool, ops.Reduce, Popcount)


@dataclass(eq=False)
class Group:
    """Values of one shape that one kernel computes."""

    anchor: Value | None  # a product, a reduction or a movement; None for a purely elementwise kernel
    epilogue: list[Value] = field(default_factory=list)
    stored: list[Value] = field(default_factory=list)  # those that go to memory

    @property
    def values(self) -> list[Value]:
        return [self.anchor, *self.epilogue] if self.anchor else self.epilogue

    @property
    def shape(self) -> Shape:
        return _counted(self.values[0])

    @property
    def only_moves(self) -> bool:
        return self.anchor is not None and not isinstance(self.anchor.op, _ANCHORS)


def _counted(value: Value) -> Shape:
    """The shape that its kernel counts through."""
    return value.inputs[0].shape if isinstance(value.op, Plane) else value.shape


def is_view(value: Value) -> bool:
    """Whether the value is its input's memory under another shape."""
    if isinstance(value.op, ops.Transpose):
        return value.op.keeps_memory_order(value.inputs[0].shape)
    return isinstance(value.op, ops.Reshape)


def storage(value: Value) -> Value:
    """The value that owns this one's memory."""
    while is_view(value):
        value = value.inputs[0]
    return value


def picks_rows(value: Value) -> bool:
    """A gather of whole rows from a table, which a kernel can read like any other side input."""
    if not isinstance(value.op, ops.Gather) or value.op.axis:
        return False
    return value.inputs[0].rank == 2 and isinstance(value.inputs[0].shape[0], int)


def fuse(program: Program) -> list[Group]:
    """The kernels, in an order in which they can run."""
    groups: list[Group] = []
    home: dict[Value, int] = {}
    waiting: dict[Value, list[Value]] = {}  # a deferred value, after the deferred values that it needs
    for value in program.values:
        if not value.inputs or is_view(value):
            continue
        if not (isinstance(value.op, ops.Elementwise) or picks_rows(value)):
            home[value] = len(groups)
            groups.append(Group(value))
            continue
        chain = [*(v for source in value.inputs for v in waiting.pop(source, [])), value]
        # A rescaling in two roundings waits as a whole.
        is_rescaling = all(isinstance(link.op, ops.Requantize) for link in chain)
        if _is_deferred(value, chain[0].inputs if is_rescaling else value.inputs, program):
            waiting[value] = chain
            continue
        position = _joinable(chain, groups, home)
        if position is None:
            position = len(groups)
            groups.append(Group(None))
        groups[position].epilogue += chain
        home.update(dict.fromkeys(chain, position))
    results = set(program.outputs.values())
    for position, group in enumerate(groups):
        for value in group.values:
            if value in results or any(home.get(user) != position for user in program.users[value]):
                group.stored.append(value)
    return [group for group in groups if group.stored]


def _is_deferred(value: Value, inputs: Sequence[Value], program: Program) -> bool:
    """A value wider than its inputs is computed where it is used, so that the narrow ones are stored."""
    users = program.users[value]
    if len(users) != 1 or value in program.outputs.values():
        return False
    if not isinstance(users[0].op, ops.Elementwise) or users[0].shape != value.shape:
        return False
    variables = (source for source in inputs if ops.data_of(source) is None)
    return picks_rows(value) or all(source.nbytes < value.nbytes for source in variables)


def _joinable(chain: list[Value], groups: list[Group], home: dict[Value, int]) -> int | None:
    """The last kernel that the chain depends on, if it needs only that kernel's registers."""
    reads = [(value, source) for value in chain for source in value.inputs if storage(source) in home]
    if not reads:
        return None
    last = max(home[storage(source)] for _, source in reads)
    in_registers = all(
        source in home and not picks_rows(value) for value, source in reads if home[storage(source)] == last
    )
    group = groups[last]
    return last if in_registers and group.shape == _counted(chain[-1]) and not group.only_moves else None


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
        reads = [(home[storage(x)], is_same_row) for x, is_same_row in _reads(group) if storage(x) in home]
        growing -= {last for last, is_same_row in reads if not is_same_row}
        joined = growing & {last for last, _ in reads}
        growing -= joined
        earlier = [member for last in joined for member in chains.pop(last)]
        chains[group] = sorted([group, *earlier], key=position.__getitem__)
        home.update({value: group for member in chains[group] for value in member.values})
        if goes_by_rows(group):
            growing.add(group)
    return list(chains.values())


def inner_values(chain: Chain, program: Program) -> list[Value]:
    """Those that pass from one of its groups to another, and nowhere else."""
    inside, results = {value for group in chain for value in group.values}, set(program.outputs.values())
    stored = (value for group in chain for value in group.stored)
    return [value for value in stored if value not in results and inside.issuperset(program.users[value])]


def _reads(group: Group) -> Iterator[tuple[Value, bool]]:
    """Each input, and whether each row of the result needs only the same row of it."""
    for value in group.values:
        for index, x in enumerate(value.inputs):
            is_whole = index == 1 if isinstance(value.op, ops.MatMul) else picks_rows(value)
            is_alike = x is storage(x) and x.shape[:-1] == group.shape[:-1]
            yield x, goes_by_rows(group) and is_alike and not is_whole
