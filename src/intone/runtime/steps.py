"""One run of a language model's program, on either backend. Each of these keeps its own caches."""

import math

import numpy as np

from intone.codegen import Target
from intone.core.channels import Array
from intone.core.pages import aligned_bytes
from intone.ir import interpret
from intone.ir.interpreter import State
from intone.model import Model
from intone.model.signature import OUTPUT, Signature
from intone.runtime.bindings import address_of, ffi
from intone.runtime.native import Native


class ReferenceStep:
    def __init__(self, model: Model) -> None:
        self._program = model.program
        self._state: State = {}

    def __call__(self, inputs: list[Array], logits: Array) -> None:
        codes = dict(zip(self._program.inputs, inputs, strict=True))
        logits[...] = interpret(self._program, codes, self._state)[OUTPUT]


class NativeStep:
    def __init__(self, model: Model, target: Target, threads: int) -> None:
        native = self._native = Native(model, target, threads)
        self._dtypes = [x.dtype for x in model.program.inputs.values()]
        self._state = aligned_bytes(native.state_bytes)
        self._lengths = ffi().new("int32_t[]", [Signature.of(model.program).piece] * 2)
        self._workspace = ffi().from_buffer("uint8_t[]", aligned_bytes(native.working_bytes(self._lengths)))
        self._edges = ffi().new("intone_edge[]", [{"harmless": math.inf}] * 5)  # none is converted
        self._call = native.call(self._edges, len(self._dtypes), self._lengths)
        self._call.samples = 1

    def __call__(self, inputs: list[Array], logits: Array) -> None:
        """The inputs are within their ranges."""
        native = self._native
        native.pool.wake(range(1, native.shares))
        self._lengths[0], self._lengths[1] = len(inputs[0]), len(logits)
        arrays = [*map(np.ascontiguousarray, inputs, self._dtypes), logits, self._state]
        status = native.host.intone_call_network(self._call, [*map(address_of, arrays)], self._workspace)
        assert status == 0
