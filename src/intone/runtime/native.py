"""The native backend: a compiled network and what it needs to run."""

import weakref
from collections.abc import Sequence
from typing import Any

from intone.codegen import KernelCall, Target, emit
from intone.codegen.memory import aligned
from intone.model import Model
from intone.runtime.bindings import aligned_bytes, ffi, host_library, load_library
from intone.runtime.pool import Pool

_MOST_LANES_BYTES = 256 << 20
_LEAST_WORK = 1 << 19  # operations that take longer than handing them to another thread


class Native:
    """A model's compiled network, with its constants, its workers and its spare workspaces."""

    def __init__(self, model: Model, target: Target, threads: int) -> None:
        emitted = emit(model.program, target)
        self.calls: Sequence[KernelCall] = emitted.calls
        self.host = host_library(target.cpu)
        self.library = load_library({"network.c": emitted.source}, target.cpu)
        self.constants = aligned_bytes(emitted.constant_bytes)
        emitted.write_constants(self.constants)
        self.threads, self.shares = threads, min(threads, max(call.shares for call in emitted.calls))
        self.pool = Pool(self.host, threads)
        weakref.finalize(self, self.pool.close)

        self._work = sum(value.cost for value in model.program.values)
        self.symbols = list(model.program.symbols)
        self.lane_bytes = emitted.arena_bytes + self.shares * emitted.scratch_bytes
        self.code_offsets = []
        for value in (*model.program.inputs.values(), *model.program.outputs.values()):
            self.code_offsets.append(self.lane_bytes)
            self.lane_bytes += aligned(value.nbytes)
        self.workspaces = {1: [self.new_workspace(1)]}  # by their lanes; one for each call in flight

    def new_workspace(self, lanes: int) -> Any:
        """With a lane for each thread that runs samples of its own."""
        return ffi().from_buffer("uint8_t[]", aligned_bytes(lanes * self.lane_bytes))

    def samples_apart(self, count: int) -> int:
        """How many of a batch run on one thread each. The rest are too few to keep the threads busy."""
        pays = min(count, self.threads) > 1 and count * self._work >= _LEAST_WORK
        if not pays or self.threads * self.lane_bytes > _MOST_LANES_BYTES:
            return 0
        return count if count % self.threads >= self.shares else count - count % self.threads
