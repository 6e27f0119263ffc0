"""A model as its callers see it, whether it comes as a program or as compiled code."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.core.images import ImagePreparation
from intone.core.language import Language
from intone.errors import IntoneError
from intone.model.ports import Batch, Port, checked_codes, has_nan, select
from intone.model.summary import Summary


class Interface(ABC):
    """`Model` explains the fields."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    images: ImagePreparation | None
    classes: tuple[str, ...]
    columns: tuple[str, ...]
    sample_rate: int | None
    language: Language | None

    @property
    @abstractmethod
    def summary(self) -> Summary: ...

    def refuse_language(self, action: str) -> None:
        """Raise an IntoneError that names the action, if this is a language model."""
        if self.language:
            raise IntoneError(
                f"{action} does not take a language model. `intone generate` and intone.Generator run one, "
                "and it exports to C and wasm."
            )

    def encode(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The codes of real inputs. Values beyond an encoding's range saturate."""
        given = select(self.inputs, inputs)
        arrays = [port.coerce(x, not port.is_real) for port, x in zip(self.inputs, given, strict=True)]
        Batch.of(self.inputs, [array.shape for array in arrays], self.summary.guards)
        codes = {}
        for port, array in zip(self.inputs, arrays, strict=True):
            value = self.summary.inputs[port.name]
            if port.is_real:
                if np.isnan(array).any():
                    raise has_nan(port.name)
                ends = value.least, value.most
                array = port.encoding.encode(array, *ends, port.ties).reshape(array.shape)
            laid_out = array.transpose(port.code_axes) if port.code_axes else array
            codes[port.name] = checked_codes(port.name, laid_out, value)
        return codes

    def decode(self, codes: Mapping[str, Any]) -> dict[str, Array]:
        """The reals that output codes stand for, in the original model's dtypes."""
        outputs = {}
        for port, given in zip(self.outputs, select(self.outputs, codes, "output"), strict=True):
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

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{p.name}: {p.describe()}" for p in side) for side in (self.inputs, self.outputs)
        )
        return f"<intone.{type(self).__name__} ({inputs}) -> ({outputs})>"
