"""A route as the tables from which one small loop calls every kernel."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from intone.codegen.budget import Buffer, Route
from intone.codegen.fusion import storage
from intone.codegen.operands import Operand
from intone.ir import Value


class Layer(NamedTuple):
    lines: int  # 1 if it runs whole
    operands: Sequence[int]  # its scratch, and then what its kernel takes: a buffer, or past those a constant


class Move(NamedTuple):
    to: int
    source: int
    dropped: int  # bytes at the start of the source
    size: int


@dataclass(frozen=True)
class Steps:
    """Buffers are numbered: the inputs, the outputs, the strips, and then the rest."""

    ports: int
    strips: int
    offsets: Sequence[Sequence[int]]  # of each buffer, in an arena without the ports and in one with them
    constants: Sequence[str]
    layers: Sequence[Layer]
    moves: Sequence[Move]
    order: Sequence[Sequence[int]]  # for each section: a layer's next line, or past the layers a move

    @staticmethod
    def of(route: Route, address: Callable[[Operand], str]) -> "Steps":
        """`address` gives that of a constant."""
        network, placed = route.network, (route.without_ports[0], route.with_ports[0])
        ports = [route.buffer(x, len(route.sections)) for x in network.ports]
        strips = [Buffer(x, at) for at, section in enumerate(route.sections) for x in section.strips]
        buffers = {buffer: i for i, buffer in enumerate(dict.fromkeys([*ports, *strips, *placed[1]]))}
        constants: dict[str, int] = {}
        moves: dict[Move, int] = {}

        def number(operand: Operand, position: int) -> int:
            if isinstance(x := operand.content, Value) and storage(x) in network.made:
                return buffers[route.buffer(storage(x), position)]
            return len(buffers) + constants.setdefault(address(operand), len(constants))

        def step(move: Move) -> int:
            return len(network.kernels) + moves.setdefault(move, len(moves))

        layers, order = [], []
        for position, section in enumerate(route.sections):
            steps, done, slides = [], Counter[int](), dict[tuple[int, int], list[int]]()
            if x := route.moves.get(position):
                ends = (buffers[route.buffer(x, at)] for at in (position, position - 1))
                steps.append(step(Move(next(ends), next(ends), 0, x.nbytes)))
            for x, strip in section.strips.items():
                own = buffers[Buffer(x, position)]
                for line, *sizes in strip.slides():
                    slides.setdefault((network.made[x], line), []).append(step(Move(own, own, *sizes)))
            for index in section.turns.tolist():
                steps += [*slides.get((index, done[index]), []), index]
                done[index] += 1
            order.append(steps)
            for index in section.kernels:
                given = (number(x, position) for x in network.kernels[index].operands.all if not x.is_scratch)
                layers.append(Layer(done[index], [buffers.get(Buffer(None, position), 0), *given]))
        offsets = [[places.get(buffer, 0) for buffer in buffers] for places in placed]
        return Steps(len(ports), len(strips), offsets, list(constants), layers, list(moves), order)
