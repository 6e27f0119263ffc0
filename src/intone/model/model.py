"""A quantized model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.core.files import PathLike, as_path, reading, replacing
from intone.core.images import ImagePreparation
from intone.core.language import Language
from intone.errors import IntoneError, VerificationError
from intone.ir import Program
from intone.ir.value import require
from intone.model import file, ports
from intone.model.cost import Cost, batch_of, cost_of
from intone.model.format import Plan
from intone.model.ports import Batch, Port
from intone.model.signature import check_signature


@dataclass(frozen=True, eq=False, repr=False)
class Model:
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
                port.check(values[port.name], is_input=side is self.inputs)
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
            check_signature(self.program)

    def refuse_language(self, action: str) -> None:
        """Raise an IntoneError that names the action, if this is a language model."""
        if self.language:
            raise IntoneError(
                f"{action} does not take a language model. `intone generate` and intone.Generator run one, "
                "and it exports to C and wasm."
            )

    def encode(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The codes of real inputs. Values beyond an encoding's range saturate."""
        given = ports.select(self.inputs, inputs)
        arrays = [port.coerce(x, not port.is_real) for port, x in zip(self.inputs, given, strict=True)]
        Batch.of(self.inputs, [array.shape for array in arrays], self.program.guards)
        codes = {}
        for port, array in zip(self.inputs, arrays, strict=True):
            value = self.program.inputs[port.name]
            if port.is_real:
                if np.isnan(array).any():
                    raise ports.has_nan(port.name)
                ends = value.range.least, value.range.most
                array = port.encoding.encode(array, *ends, port.ties).reshape(array.shape)
            laid_out = array.transpose(port.code_axes) if port.code_axes else array
            codes[port.name] = ports.checked_codes(port.name, laid_out, value)
        return codes

    def decode(self, codes: Mapping[str, Any]) -> dict[str, Array]:
        """The reals that output codes stand for, in the original model's dtypes."""
        outputs = {}
        for port, given in zip(self.outputs, ports.select(self.outputs, codes, "output"), strict=True):
            array = port.checked_output(given)
            outputs[port.name] = (
                (port.encoding.decode(array) if port.is_real else array)
                .reshape(array.shape)
                .astype(port.dtype)
            )
        return self.trimmed(outputs)

    def trimmed(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """Decoded outputs without their spare rows, and without the counts that tell those."""
        outputs = {y.name: y.with_masks(outputs[y.name]) for y in self.outputs if y.name in outputs}
        return {
            port.name: outputs[port.name][*[slice(None)] * port.trim.axis, : outputs[port.trim.count].item()]
            if port.trim
            else outputs[port.name]
            for port in self.outputs
            if not port.is_count
        }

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

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{p.name}: {p.describe()}" for p in side) for side in (self.inputs, self.outputs)
        )
        return f"<intone.Model ({inputs}) -> ({outputs})>"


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
