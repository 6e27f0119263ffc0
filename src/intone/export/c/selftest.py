"""The cases of the self-test. Inputs come from a formula and outputs are checksums, so it needs no flash."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.progress import track
from intone.ir import Interval, Program, interpret

_MOST_CHOICES = 1 << 31
_MOST_OPERATIONS = 10**10  # at the bounds. Beyond that, the cases go only up to typical lengths.


@dataclass(frozen=True)
class Draw:
    """Code `i` is `low + step * (mix(seed + i) % choices)`."""

    seed: int
    low: int
    step: int
    choices: int

    def codes(self, shape: tuple[int, ...]) -> Array:
        x = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(self.seed)
        for _ in range(2):  # as `mix` in selftest.c
            x = (x ^ (x >> 16)) * np.uint32(0x45D9F3B)
        picks = ((x ^ (x >> 16)) % np.uint32(self.choices)).astype(np.uint64)
        return (picks * np.uint64(self.step) + np.uint64(self.low % 2**64)).view(np.int64).reshape(shape)


@dataclass(frozen=True)
class Case:
    lengths: list[int]
    draws: list[Draw]
    checksums: list[int]  # CRC-32 of each output's little-endian bytes


def cases(program: Program) -> list[Case]:
    return [
        _case(program, index, *kind) for index, kind in enumerate(track(list(_kinds(program)), "Testing"))
    ]


def _kinds(program: Program) -> Iterator[tuple[int | None, Mapping[str, int]]]:
    """What part of each range the codes cover, or None for its two ends; and the lengths.

    Loud noise can saturate a classifier's outputs, and so hide a fault. Quieter inputs do not.
    """
    is_quick = sum(value.cost for value in program.values) <= _MOST_OPERATIONS
    bounds = program.symbols if is_quick else program.lengths_near(program.typical)
    yield 1, program.lengths_near({symbol: bound // 2 + 1 for symbol, bound in bounds.items()})
    yield 4, program.lengths_near(dict.fromkeys(bounds, 7))
    yield 32, program.lengths_near(dict.fromkeys(bounds, 1))
    yield None, program.lengths_near(bounds)


def _case(program: Program, index: int, part: int | None, lengths: Mapping[str, int]) -> Case:
    inputs = program.inputs
    draws = [_draw(x.range, part, zlib.crc32(f"{index} {i}".encode())) for i, x in enumerate(inputs.values())]
    codes = {
        name: draw.codes(dims.resolve(x.shape, lengths))
        for (name, x), draw in zip(inputs.items(), draws, strict=True)
    }
    outputs = interpret(program, codes).values()
    checksums = [zlib.crc32(y.astype(y.dtype.newbyteorder("<")).tobytes()) for y in outputs]
    return Case([lengths[symbol] for symbol in program.symbols], draws, checksums)


def _draw(codes: Interval, part: int | None, seed: int) -> Draw:
    span = codes.most - codes.least
    if part is None:
        return Draw(seed, codes.least, span, 2)
    covered = -(-span // part)
    step = covered // _MOST_CHOICES + 1
    return Draw(seed, codes.least + (span - covered) // 2, step, covered // step + 1)
