"""A whole program as one C file, with the constants that it takes by pointer."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from intone.codegen import memory, skipping, strips
from intone.codegen.bit_planes import with_planes
from intone.codegen.budget import Network, choose_route
from intone.codegen.fusion import fuse, link, storage
from intone.codegen.kernels import Builder, Kernel, build_kernel
from intone.codegen.kernels.attention import cache_bytes
from intone.codegen.operands import Borrowed, Later, Operand, Operands, made
from intone.codegen.scalars import Scalar, Size, size_in_c
from intone.codegen.steps import Steps
from intone.codegen.targets import Target
from intone.codegen.templates import render
from intone.core import dims
from intone.core.channels import Array
from intone.core.pages import aligned
from intone.core.progress import status
from intone.errors import IntoneError
from intone.ir import Dim, Program, Value, ops
from intone.ir.value import fingerprint

MOST_ARENA_BYTES = 8 << 30
_FUNCTIONS_PER_UNIT, _MOST_UNITS = 12, 4

Place = Callable[[Array], int]  # stores a constant in a block of the caller's, and gives its offset


@dataclass(frozen=True)
class KernelCall:
    kind: str  # for the profile
    values: Sequence[Value]
    function: str
    arguments: Sequence[str]
    shares: Size
    chunks: int
    instead: "tuple[Size, KernelCall] | None"

    @property
    def node(self) -> str:
        return next((value.origin.node for value in self.values if value.origin.node), "")


@dataclass(frozen=True)
class Emitted:
    source: str
    units: int  # it can be compiled in so many parts, with the macro UNIT from 0 up
    constants: Sequence[tuple[int, Array | Later]]  # each with its offset in one block of memory
    constant_bytes: int
    arena_bytes: int  # at the bounds
    scratch_bytes: int  # for each thread, after the arena
    state_bytes: int  # of the caches, which start as zeros. One more output points to them.
    calls: Sequence[KernelCall]
    sizes: int  # that each run works out
    ram_bytes: int  # of a larger arena for one thread, which also holds the inputs and the outputs
    ports: Sequence[int]  # their offsets in it

    def write_constants(self, block: Array) -> None:
        # The largest go first, while most of the block takes no memory yet.
        for offset, constant in sorted(self.constants, key=lambda placed: -placed[1].nbytes):
            array = constant.make() if isinstance(constant, Later) else constant
            block[offset : offset + constant.nbytes].view(array.dtype).reshape(array.shape)[...] = array


@status.during("Compiling")
def emit(
    program: Program,
    target: Target,
    linked: bool = False,
    borrows: bool = False,
    budget: int | None = None,
    place: Place | None = None,
) -> Emitted:
    """`linked` source is part of a larger file, which defines each constant as `constant_<index>`.

    Code that `borrows` reads packed weights where the program has them, so it runs only in this process.
    Linked code that plans for size keeps `ram_bytes` within the `budget`, or else as low as it can.
    With `place`, the result lists no constants, and several targets can share one block.
    """
    given, typical, mask = program, program.lengths_near(program.typical), None
    if not target.memory.in_place:
        program, mask = skipping.trimmed(program)
    if mask:
        typical[skipping.TOKENS] = mask.length(typical)
    program, open_sizes = with_planes(_with_distinct_outputs(program)), dict[Dim, int]()
    symbols, operands = list(given.symbols), Operands(open_sizes, target.memory)
    builders = (Builder(chain, target, open_sizes, typical) for chain in link(fuse(program)))
    kernels = [build_kernel(build, program) for build in builders]
    inputs, outputs = list(given.inputs.values()), [storage(y) for y in program.outputs.values()]
    places = _Places(program, kernels, target.memory.alignment, linked, borrows, place)
    scratch = max(x.operands.scratch_bytes for x in kernels + [x.instead[1] for x in kernels if x.instead])
    arena, steps = places.arena_bytes, None
    if arena + scratch > MOST_ARENA_BYTES:
        raise IntoneError(
            f"the model needs over {MOST_ARENA_BYTES} bytes of working memory. Use smaller shapes."
        )
    sizes = (aligned(x.nbytes, target.memory.alignment) for x in inputs + outputs)
    *ports, ram = itertools.accumulate(sizes, initial=arena + scratch)
    if linked and target.memory.in_place and not symbols and not program.caches:
        route = choose_route(Network(kernels, inputs, outputs), budget)
        steps = Steps.of(route, places.address)
        arena, scratch, ram = route.without_ports[1], 0, route.ram_bytes
        ports = list(steps.offsets[1][: steps.ports])
    functions: dict[str, tuple[str, Kernel, int]] = {}

    def call_of(kernel: Kernel, lines: int = 1) -> KernelCall:
        # Layers of the same shape share one function, which keeps compiling short.
        fresh = f"{kernel.kind.split()[0]}_{len(functions)}"
        name, *_ = functions.setdefault(kernel.text("", lines), (fresh, kernel, lines))
        arguments = [] if steps else [places.address(x) for x in kernel.operands.all if not x.is_scratch]
        instead = kernel.instead and (kernel.instead[0], call_of(kernel.instead[1]))
        return KernelCall(kernel.kind, kernel.values, name, arguments, kernel.shares, kernel.chunks, instead)

    def length_in_c(x: dims.Symbol) -> str:
        return f"(idx)given[{symbols.index(x.name)}]" if x.name in symbols else "tokens"

    calls = [call_of(kernel, steps.layers[i].lines if steps else 1) for i, kernel in enumerate(kernels)]
    units = 1 if linked else min(-(-len(functions) // _FUNCTIONS_PER_UNIT), _MOST_UNITS)
    source = render(
        "network.c.j2",
        target=target,
        linked=linked,
        has_panels=any(isinstance(x.op, ops.Blocked | ops.Normalize | ops.Cache) for x in program.values),
        functions=functions.values(),
        calls=calls,
        units=units,
        symbols=given.lengths,
        is_open=bool(program.symbols),
        mask=mask,
        guards=[(operands.size([guard.condition]), guard.text) for guard in given.guards],
        checks=list(_range_checks(given, operands)),
        buffers=[(operands.size([x.dtype.itemsize, *x.shape]), lower) for x, lower in places.stacked],
        sizes=[size_in_c(dim, length_in_c) for dim in open_sizes],
        mask_length=mask and size_in_c(dims.size(mask.value.shape), length_in_c),
        steps=steps,
        most_kernels=strips.MOST_KERNELS,
        inputs=len(inputs),
        alignment=target.memory.alignment,
        arena_bytes=arena,
        ram_bytes=ram,
        scratch_bytes=scratch,
    )
    return Emitted(
        source,
        units,
        places.constants,
        places.constant_bytes,
        arena,
        scratch,
        places.state_bytes,
        calls,
        len(open_sizes),
        ram,
        ports,
    )


def _with_distinct_outputs(program: Program) -> Program:
    """Kernels write outputs in place, so copy one that is an input, a constant or another output."""
    taken: set[Value] = set()
    outputs = {}
    for name, value in program.outputs.items():
        shared = storage(value) in taken or not storage(value).inputs
        origin = dataclasses.replace(value.origin, tensor="")
        outputs[name] = Value(ops.Broadcast(value.shape), value, origin=origin) if shared else value
        taken.add(storage(value))
    return Program.computing(outputs, program.values)


class _Places:
    """Where each operand lies: in the caller's buffers, among the constants, or in the arena."""

    def __init__(
        self,
        program: Program,
        kernels: Sequence[Kernel],
        alignment: int,
        linked: bool,
        borrows: bool,
        place: Place | None,
    ) -> None:
        self._borrows, self._place = borrows, place
        self._names: dict[Hashable, str] | None = {} if linked else None
        self.constants: list[tuple[int, Array | Later]] = []
        self.constant_bytes = 0
        self._known = {value: f"(void *)input[{i}]" for i, value in enumerate(program.inputs.values())}
        self._known |= {storage(value): f"output[{i}]" for i, value in enumerate(program.outputs.values())}
        self.state_bytes = 0
        for cache in program.caches:
            self._known[cache] = f"(uint8_t *)output[{len(program.outputs)}] + {self.state_bytes}"
            self.state_bytes += cache_bytes(cache)
        lifetimes: dict[Value, memory.Lifetime] = {}
        for position, kernel in enumerate(kernels):
            for value in (storage(x.content) for x in kernel.operands.all if isinstance(x.content, Value)):
                if value.inputs and value not in self._known:
                    first = lifetimes[value].first if value in lifetimes else position
                    lifetimes[value] = memory.Lifetime(value.nbytes, first, position)
        offsets, self.arena_bytes = memory.place(lifetimes, alignment=alignment)
        self.stacked = memory.stacked(lifetimes, offsets) if program.symbols else []
        self._known |= {value: f"arena + {offset}" for value, offset in offsets.items()}
        self._known |= {value: f"arena + at[{i}]" for i, (value, _) in enumerate(self.stacked)}

    def address(self, operand: Operand) -> str:
        if isinstance(operand.content, np.ndarray | Later):
            return self._constant(operand.content)
        if isinstance(operand.content, Borrowed):
            return self._borrowed(operand.content.array)
        assert isinstance(operand.content, Value)
        value = storage(operand.content)
        if isinstance(value.op, ops.Constant) and value not in self._known:
            self._known[value] = self._constant(value.op.data.astype(value.dtype, copy=False))
        return self._known[value]

    def _borrowed(self, array: Array) -> str:
        """The block of constants has its address."""
        if not self._borrows:
            return self._constant(array)
        return f"*(void *const *)({self._constant(np.array([array.ctypes.data], np.uintp))})"

    def _constant(self, array: Array | Later) -> str:
        if self._names is None:
            return f"k + {self._place(made(array)) if self._place else self._added(array)}"
        key = fingerprint(array := made(array))
        if key not in self._names:
            self._names[key] = f"(void *)constant_{len(self.constants)}"
            self._added(array)
        return self._names[key]

    def _added(self, array: Array | Later) -> int:
        offset = self.constant_bytes
        self.constants.append((offset, array))
        self.constant_bytes += aligned(array.nbytes)
        return offset


def _range_checks(program: Program, operands: Operands) -> Iterator[tuple[int, str, Size, list[Scalar]]]:
    """For each input whose type holds more than the proof covers: its index, type and size, and the tests."""
    for index, x in enumerate(program.inputs.values()):
        limits, low, high = np.iinfo(x.dtype), x.range.least, x.range.most
        tests = [Scalar("<", ("x[i]", low))] if low > limits.min else []
        tests += [Scalar("<", (high, "x[i]"))] if high < limits.max else []
        if tests:
            yield index, x.dtype.name, operands.size(x.shape), tests
