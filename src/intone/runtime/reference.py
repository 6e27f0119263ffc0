"""The reference backend: the interpreter, sample by sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.ir import interpret
from intone.ir.interpreter import State
from intone.model import Batch, Model, ports
from intone.model.signature import OUTPUT


def run_reference(model: Model, inputs: Mapping[str, Any]) -> dict[str, Array]:
    program, coded = model.program, [port.as_codes() for port in model.inputs]
    arrays = [
        ports.checked_codes(port.name, port.coerce(given, integers=True), model.summary.inputs[port.name])
        for port, given in zip(coded, ports.select(coded, inputs), strict=True)
    ]
    batch = Batch.of(coded, [array.shape for array in arrays], program.guards)
    outputs = {
        port.name: np.empty(batch.shape(port), program.outputs[port.name].dtype) for port in model.outputs
    }
    for index in range(batch.count):
        sample = {p.name: np.atleast_1d(p.sample(x, index)) for p, x in zip(coded, arrays, strict=True)}
        results = interpret(program, sample)
        for port in model.outputs:
            place = port.sample(outputs[port.name], index)
            place[...] = results[port.name].reshape(place.shape)
    return outputs


class ReferenceStep:
    """One run of a language model's program, which keeps its own caches."""

    def __init__(self, model: Model) -> None:
        self._program = model.program
        self._state: State = {}

    def __call__(self, inputs: list[Array], logits: Array) -> None:
        codes = dict(zip(self._program.inputs, inputs, strict=True))
        logits[...] = interpret(self._program, codes, self._state)[OUTPUT]
