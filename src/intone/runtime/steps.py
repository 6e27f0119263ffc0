"""One run of a language model's compiled program, which keeps its own caches."""

import functools
import math

import numpy as np

from intone.core.channels import Array
from intone.core.pages import aligned_bytes
from intone.model.summary import Summary
from intone.runtime.declarations import ffi
from intone.runtime.native import Native

_MOST_SHAPES = 16


class NativeStep:
    def __init__(self, summary: Summary, native: Native) -> None:
        self._native = native
        self._dtypes = [x.dtype for x in summary.inputs.values()]
        self._state = aligned_bytes(native.code.state_bytes)
        self._lengths = ffi.new("int32_t[]", list(summary.symbols.values()))
        self._workspace = ffi.from_buffer("uint8_t[]", aligned_bytes(native.working_bytes(self._lengths)))
        self._edges = ffi.new("intone_edge[]", [{"harmless": math.inf}] * 5)  # none is converted
        self._call = native.call(self._edges, len(self._dtypes), self._lengths, ffi.NULL)
        self._call.samples = 1
        self._slices = functools.lru_cache(_MOST_SHAPES)(
            lambda *lengths: native.slices(dict(zip(summary.symbols, lengths, strict=True)))
        )

    def __call__(self, inputs: list[Array], logits: Array) -> None:
        """The inputs are within their ranges."""
        native = self._native
        native.pool.wake(range(1, native.shares))
        self._lengths[0], self._lengths[1] = len(inputs[0]), len(logits)
        self._call.slices = self._slices(len(inputs[0]), len(logits))
        arrays = [*map(np.ascontiguousarray, inputs, self._dtypes), logits, self._state]
        status = native.run(self._call, [*map(ffi.from_buffer, arrays)], self._workspace)
        assert status == 0
