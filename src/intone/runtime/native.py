"""The native backend: a compiled network and what it needs to run."""

import weakref
from collections.abc import Sequence
from typing import Any

from intone.codegen import KernelCall, Target, emit
from intone.core.pages import aligned_bytes
from intone.model import Model
from intone.runtime.bindings import ffi, host_library, load_library
from intone.runtime.pool import Pool

_MOST_LANES_BYTES = 256 << 20
_LEAST_WORK = 1 << 19  # operations that take longer than handing them to another thread


class Native:
    """A model's compiled network, with its constants, its workers and its spare workspaces."""

    def __init__(self, model: Model, target: Target, threads: int) -> None:
        emitted = emit(model.program, target, borrows=True)
        self.calls: Sequence[KernelCall] = emitted.calls
        self.state_bytes = emitted.state_bytes
        self._program = model.program  # its packed weights are read where they lie
        self.host = host_library(target.cpu)
        self.library = load_library({"network.c": emitted.source}, target.cpu)
        self.constants = aligned_bytes(emitted.constant_bytes)
        emitted.write_constants(self.constants)
        shares = (call.shares if isinstance(call.shares, int) else threads for call in emitted.calls)
        self.threads, self.shares = threads, min(threads, max(shares))
        self.pool = Pool(self.host, threads)
        weakref.finalize(self, self.pool.close)

        self._work = sum(value.cost for value in model.program.values)
        self.symbols = list(model.program.symbols)
        self._scratch_bytes = self.shares * emitted.scratch_bytes
        self.workspaces: dict[int, list[Any]] = {}  # by their bytes; one for each call in flight

    def call(self, edges: Any, inputs: int, lengths: Any) -> Any:
        """An `intone_call`, which points to these arrays and does not keep them."""
        record = ffi().new("intone_call *")
        record.network = ffi().addressof(self.library, "intone_run")
        record.constants = ffi().cast("void *", self.constants.ctypes.data)
        record.pool, record.length = self.pool.shared, lengths
        record.edge, record.inputs, record.outputs = edges, inputs, len(edges) - inputs
        return record

    def working_bytes(self, lengths: Any) -> int:
        """The arena, and the threads' scratch."""
        return int(self.library.intone_measure_arena(lengths)) + self._scratch_bytes

    def workspace_bytes(self, needed: int) -> int:
        """Calls of about the same size share their workspaces. What they don't use takes no memory."""
        return 1 << (needed - 1).bit_length() if self.symbols else needed

    def samples_apart(self, count: int, lane_bytes: int) -> int:
        """How many of a batch run on one thread each. The rest are too few to keep the threads busy."""
        pays = min(count, self.threads) > 1 and count * self._work >= _LEAST_WORK
        if not pays or self.threads * lane_bytes > _MOST_LANES_BYTES:
            return 0
        return count if count % self.threads >= self.shares else count - count % self.threads
