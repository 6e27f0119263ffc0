"""Statements on vectors of 32-bit or 64-bit lanes, and their printer. Each call is a target's primitive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from intone.codegen.operands import Operand
from intone.codegen.scalars import Size, format_scalar
from intone.ir import Interval

INTERLEAVED = 4  # vectors, where no tile decides their number


@dataclass(frozen=True)
class Variable:
    name: str
    width: int
    ctype: str = ""  # if it is no vector


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Argument", ...]
    width: int = 0  # of the result, if it has one

    def __str__(self) -> str:
        return _format(self, None)


@dataclass(frozen=True)
class Reference:
    """Where a call puts its second result."""

    variable: Variable


@dataclass(frozen=True)
class Assign:
    variable: Variable
    value: "Argument | None"
    declares: bool = True


@dataclass(frozen=True)
class Interleave:
    """Each statement for several vectors, before the next statement.

    One vector's statements form a chain. Where that has slow steps, a processor cannot look far enough ahead
    to find the next vector's work, and stands idle.
    """

    counter: str  # in which the vectors differ
    value: str  # of that counter, for the vector `each`
    most: int
    count: int | str


Vector = Variable | Call
Argument = Vector | Reference | Size | str  # a string is C that a template wrote
Statement = Assign | Call


def width_of(*ranges: Interval) -> int:
    return 32 if all(interval.fits("int32") for interval in ranges) else 64


def converted(x: Vector, width: int) -> Vector:
    return x if width == x.width else Call("widen" if width == 64 else "narrow", (x,), width)


def call(function: str, width: int, *arguments: Argument) -> Call:
    """A primitive that exists for both widths. Its vectors are converted to this one."""
    given = (converted(x, width) if isinstance(x, Vector) else x for x in arguments)
    return Call(f"{function}{width}", tuple(given), width)


def load(operand: Operand, offset: Size | str, width: int = 0) -> Vector:
    loaded = Call(f"load_{operand.suffix}", (operand.address(offset), operand.lanes), operand.width)
    return converted(loaded, width or loaded.width)


def reducer(kind: str, width: int) -> tuple[str, Call]:
    """The primitive that takes one more vector into a sum, a max or a min, and the vector to start from."""
    first = {"sum": "0", "max": f"INT{width}_MIN", "min": f"INT{width}_MAX"}[kind]
    return "add" if kind == "sum" else kind, call("splat", width, first)


def format_statements(statements: Sequence[Statement], interleave: Interleave | None = None) -> Iterator[str]:
    loop = f"UNROLL for (int each = 0; each < {interleave.count}; each++) " if interleave else ""
    for statement in statements:
        match statement:
            case Assign(Variable(name, width, ctype), value, declares=True):
                ctype = ctype or f"v{width}"
                if interleave or value is None:
                    yield f"{ctype} {name}[{interleave.most}];" if interleave else f"{ctype} {name};"
                if value is not None:
                    yield f"{loop or ctype + ' '}{_format(statement, interleave)};"
            case _:
                yield f"{loop}{_format(statement, interleave)};"


def _format(x: Argument | Statement | None, interleave: Interleave | None) -> str:
    match x:
        case Variable(name):
            return f"{name}[each]" if interleave else name
        case Call(function, arguments):
            return f"{function}({', '.join(_format(argument, interleave) for argument in arguments)})"
        case Reference(variable):
            return f"&{_format(variable, interleave)}"
        case Assign(variable, value):
            return f"{_format(variable, interleave)} = {_format(value, interleave)}"
    assert x is not None
    return format_scalar(x, {interleave.counter: f"({interleave.value})"} if interleave else {})
