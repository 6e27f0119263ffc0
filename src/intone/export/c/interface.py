"""What a caller of exported code sees: its name, its target and its buffers."""

import itertools
import re
from dataclasses import dataclass

from intone.codegen import EXPORT_TARGETS, Target
from intone.codegen.scalars import Size, literal, size_in_c
from intone.core import dims
from intone.core.encoding import Encoding, InputTies
from intone.errors import IntoneError, suggestion
from intone.ir import Value
from intone.model import Model
from intone.model.ports import Masked, Trim

DEFAULT_NAME = "net"
_LONGEST_NAME = 40
# A file of one of these names would hide a file that the project needs.
_TAKEN_NAMES = frozenset(
    ("selftest", "limits", "stddef", "stdint", "stdio", "stdlib", "immintrin", "arm_neon")
)


def checked_name(name: str | None) -> str:
    if name is None:
        return DEFAULT_NAME
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _LONGEST_NAME:
        raise IntoneError(
            f"--name cannot be {name[:60]!r}: it starts the names in the code, so it must be an ASCII letter "
            f"and then letters, digits or underscores, up to {_LONGEST_NAME} in all. Try wake_word."
        )
    if name.lower() in _TAKEN_NAMES:
        raise IntoneError(f"--name cannot be {name!r}: the project needs another file of that name.")
    return name


def checked_target(name: str | None, allowed: tuple[str, ...] = tuple(EXPORT_TARGETS)) -> Target:
    if name is not None and name not in allowed:
        raise IntoneError(f'--target cannot be "{name}" for this format.{suggestion(name, list(allowed))}')
    return EXPORT_TARGETS[name or "portable"]


def arena_alignment(target: Target) -> int:
    return max(8, 4 * target.lanes)


@dataclass(frozen=True)
class Buffer:
    """One sample of an input or an output, as codes in row-major order."""

    label: str  # input0, output0 and so on: no name from the model becomes an identifier
    name: str
    value: Value
    encoding: Encoding
    is_real: bool  # else it holds whole numbers, which are their own codes
    ties: InputTies
    trim: Trim | None
    masked: Masked | None
    symbols: tuple[str, ...]

    @property
    def ctype(self) -> str:
        return f"{self.value.dtype.name}_t"

    @property
    def capacity(self) -> int:
        return dims.capacity(self.value.shape)

    @property
    def largest_shape(self) -> list[int]:
        return [dims.most(dim) for dim in self.value.shape]

    @property
    def sizes(self) -> list[Size]:
        """Of each axis, as expressions in length0, length1 and so on."""
        return [
            size_in_c(dim, lambda symbol: f"length{self.symbols.index(symbol.name)}")
            for dim in self.value.shape
        ]

    @property
    def functions(self) -> list[str]:
        """That those expressions use, as `dims` names them."""
        used = (
            dims.fold(dim, lambda _: list[str](), lambda f, a, b: [f, *a, *b]) for dim in self.value.shape
        )
        return list(itertools.chain(*used))

    @property
    def ends(self) -> tuple[str, str]:
        return literal(self.value.range.least), literal(self.value.range.most)


def buffers(model: Model) -> tuple[list[Buffer], list[Buffer]]:
    """The inputs and the outputs."""
    program = model.program
    inputs, outputs = (
        [
            Buffer(
                f"{kind}{i}",
                port.name,
                values[port.name],
                port.as_codes().encoding,
                port.is_real,
                port.ties,
                port.trim,
                port.masked,
                (*program.symbols,),
            )
            for i, port in enumerate(ports)
        ]
        for kind, ports, values in (
            ("input", model.inputs, program.inputs),
            ("output", model.outputs, program.outputs),
        )
    )
    return inputs, outputs
