"""The integer program: values, operators, ranges, the proof, the interpreter and the text form."""

from intone.core.dims import Dim, Shape
from intone.ir.interpreter import interpret, trace
from intone.ir.interval import Interval
from intone.ir.origin import Origin
from intone.ir.program import Program
from intone.ir.text import format_program
from intone.ir.value import Operator, Value

__all__ = [
    "Dim",
    "Interval",
    "Operator",
    "Origin",
    "Program",
    "Shape",
    "Value",
    "format_program",
    "interpret",
    "trace",
]
