"""A quantized model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from intone.core import dims
from intone.core.files import PathLike, as_path, reading, replacing
from intone.core.images import ImagePreparation
from intone.core.language import Language
from intone.errors import IntoneError, VerificationError
from intone.ir import Interval, Program, Value, ops
from intone.ir.value import require
from intone.model import file
from intone.model.cost import Cost, batch_of, cost_of
from intone.model.format import Plan
from intone.model.interface import Interface
from intone.model.ports import Port
from intone.model.signature import fits_signature
from intone.model.summary import Codes, Summary

_EXACT_IN_FLOAT32 = 1 << 21  # encode works in float32, on a code less its zero point and with a fraction


@dataclass(frozen=True, eq=False, repr=False)
class Model(Interface):
    """A proven integer program, and how reals become its input codes and its output codes reals."""

    program: Program
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    images: ImagePreparation | None = None
    classes: tuple[str, ...] = ()  # names for the first output's positions or labels, where they are known
    columns: tuple[str, ...] = ()  # names for the input's positions, where a table's header gave them
    plan: Plan | None = None
    sample_rate: int | None = None  # in Hz, where the input is a waveform and that is known
    language: Language | None = None  # of a language model, which `Generator` runs

    def __post_init__(self) -> None:
        for side, values in ((self.inputs, self.program.inputs), (self.outputs, self.program.outputs)):
            require([port.name for port in side] == list(values), "its ports do not match its program")
            for port in side:
                _check_port(port, values[port.name], is_input=side is self.inputs)
        counts = {
            p.name
            for p in self.outputs
            if p.is_count and p.shape == (1,) and p.batch_axis is None and not p.is_real
        }
        for port in self.outputs:
            is_counted = not port.trim or (
                port.trim.count in counts and 0 <= port.trim.axis < len(port.shape)
            )
            require(is_counted, f'output "{port.name}" has a malformed count')
        require(
            self.images is None or min(self.images.std, default=0) > 0, "its image preparation is malformed"
        )

        if self.language or self.program.caches:
            require(self.language, "it has a cache, but no tokenizer")
            require(fits_signature(self.summary), "its program is not that of a language model")

    @cached_property
    def summary(self) -> Summary:
        program = self.program
        inputs, outputs = (
            {
                name: Codes(x.shape, x.dtype.name, x.range.least, x.range.most, x.origin.operator)
                for name, x in side.items()
            }
            for side in (program.inputs, program.outputs)
        )
        layers = (dims.capacity(x.shape) for x in program.values if isinstance(x.op, ops.MatMul | ops.Conv))
        operations = sum(x.cost for x in program.values)
        return Summary(
            inputs, outputs, program.symbols, program.guards, operations, min(layers, default=None)
        )

    def cost(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Cost:
        """Of a call with inputs of these shapes. By default, of one sample at every bound: the worst case."""
        return cost_of(self.program, batch_of(self.program, self.inputs, shapes))

    def save(self, path: PathLike) -> None:
        """Write a .intone file. An earlier file at `path` stays whole unless this succeeds."""
        data = file.dumps(
            file.Contents(
                self.program,
                self.inputs,
                self.outputs,
                self.images,
                self.classes,
                self.columns,
                self.plan,
                self.sample_rate,
                self.language,
            )
        )
        with replacing(path) as out:
            out.write(data)


def _check_port(port: Port, value: Value, is_input: bool) -> None:
    """Fail unless the port describes `value`."""
    axes, axis = range(len(port.shape)), port.batch_axis
    where = f'{"input" if is_input else "output"} "{port.name}"'
    require(port.encoding.describes(port.shape), f"{where} has a malformed encoding")
    batched = axis in axes and axis != port.encoding.axis and isinstance(port.shape[axis or 0], int)
    require(axis is None or batched, f"{where} has a malformed batch axis")
    ordered = port.code_axes is None or (is_input and sorted(port.code_axes) == list(axes))
    require(ordered, f"{where} has a malformed layout")
    require((port.as_codes().shape or (1,)) == value.shape, f"{where} does not match the program")
    low, high = port.calibrated or (value.range.least, value.range.most)
    require(value.range.least <= low <= high <= value.range.most, f"{where} has a malformed range")
    require(not port.masked or (port.is_real and port.encoding.axis is None), f"{where} has a malformed mask")
    scale, zero_point = port.encoding.scale, port.encoding.zero_point
    if not port.is_real:
        holds = Interval(0, 1) if port.dtype == "bool" else Interval(*_limits(port.dtype))
        fits = is_input or holds.least <= value.range.least <= value.range.most <= holds.most
        require(fits, f"{where} cannot be integer")
    elif is_input:
        small = max(value.range.magnitude, np.abs(zero_point).max()) <= _EXACT_IN_FLOAT32
        ends = np.abs(np.array([value.range.least, value.range.most], np.float32))
        # Codes of 64 bits need no rounding near their ends, if those and the zero point are exact.
        is_long = value.dtype == np.int64 and not zero_point.any() and value.range.magnitude < 2**53
        is_long = is_long and port.ties == "even"
        small = small or (is_long and ends.tolist() == [-value.range.least, value.range.most])
        require(small and scale.min() >= 1e-36 and scale.max() <= 1e36, f"{where} does not suit float32")


def _limits(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def load(path: PathLike, max_cost: float | None = None) -> Model:
    """Read a .intone file, infer every shape and prove every range again.

    A model is refused if one sample can take more than `max_cost` operations.
    """
    is_count = isinstance(max_cost, Real) and not isinstance(max_cost, bool) and max_cost >= 0
    if max_cost is not None and not is_count:
        raise IntoneError(f"max_cost cannot be {max_cost!r}: it must be a number of operations.")
    with reading(path, (VerificationError, RecursionError), lambda error: file.invalid(path, error)):
        model = Model(*file.read(as_path(path)))
    if max_cost is not None and (worst := model.cost().operations) > max_cost:
        advice = ", or quantize it with a lower bound in the option shapes" if model.program.symbols else ""
        raise IntoneError(
            f"{path} can take {worst:,} operations for one sample, but max_cost is {int(max_cost):,}. "
            f"Raise max_cost{advice}."
        )
    return model
