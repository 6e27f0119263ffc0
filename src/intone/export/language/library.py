"""A language model's header, source and file of weights.

A compiler would need gigabytes to read the packed weights as source. They are bytes, which have no byte
order, so they go into a file that the caller reads or maps. Wider constants stay in the source, as numbers.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone.codegen import Target, emit
from intone.codegen.operands import made
from intone.core.authorship import stamp, stamp_for
from intone.core.channels import Array
from intone.core.exp2 import EXP2_TERMS
from intone.core.pages import aligned
from intone.export import templates
from intone.export.c.constants import Initializer
from intone.export.c.interface import arena_alignment
from intone.model import Model
from intone.model.signature import Signature
from intone.runtime import sampling

SUFFIX = ".weights"
_STAMP_BYTES = len(stamp_for(io.BytesIO(), SUFFIX))


@dataclass(frozen=True)
class Weights:
    """The file starts with intone's stamp. That has its checksum, by which the code knows its own file."""

    arrays: dict[int, Array]  # by the index of the constant
    offsets: dict[int, int]
    nbytes: int

    @staticmethod
    def of(arrays: dict[int, Array]) -> "Weights":
        offsets, end = {}, _STAMP_BYTES
        for index, array in arrays.items():
            offsets[index] = aligned(end)
            end = offsets[index] + array.nbytes
        return Weights(arrays, offsets, end)

    def write(self, path: Path) -> str:
        """Gives the stamp."""
        with path.open("wb") as file:
            for index, array in self.arrays.items():
                file.write(bytes(self.offsets[index] - _STAMP_BYTES - file.tell()))
                file.write(np.ascontiguousarray(array).data)
        stamp(path)
        with path.open("rb") as file:
            return file.read(_STAMP_BYTES).decode().rstrip()


@dataclass(frozen=True)
class Library:
    context: dict[str, Any]
    weights: Weights
    flash_bytes: int
    arena_bytes: int

    @staticmethod
    def of(model: Model, name: str, target: Target) -> "Library":
        assert model.language
        emitted, signature = emit(model.program, target, linked=True), Signature.of(model.summary)
        arrays = {index: made(array) for index, (_, array) in enumerate(emitted.constants)}
        weights = Weights.of({index: x for index, x in arrays.items() if x.itemsize == 1})
        constants = {index: Initializer(x) for index, x in arrays.items() if x.itemsize > 1}
        logits_at = aligned(emitted.state_bytes)
        work_at = logits_at + aligned(4 * signature.vocabulary)
        arena_bytes = work_at + emitted.arena_bytes + emitted.scratch_bytes
        context = {
            "name": name,
            "NAME": name.upper(),
            "target": target,
            "signature": signature,
            "end_tokens": list(model.language.end_tokens),
            "ctypes": [f"{x.dtype.name}_t" for x in model.program.inputs.values()],
            "network": emitted.source,
            "constants": constants,
            "weights": weights,
            "logits_at": logits_at,
            "work_at": work_at,
            "arena_bytes": arena_bytes,
            "scratch_bytes": emitted.scratch_bytes,
            "alignment": arena_alignment(target),
            "sampling": sampling,
            "EXP2_TERMS": EXP2_TERMS,
        }
        flash_bytes = weights.nbytes + sum(constant.nbytes for constant in constants.values())
        return Library(context, weights, flash_bytes, arena_bytes)

    def write(self, folder: Path, weights: Path) -> None:
        head = self.weights.write(weights)
        for kind in "hc":
            path = folder / f"{self.context['name']}.{kind}"
            templates.write(path, f"text.{kind}.j2", stamp=head, **self.context)
