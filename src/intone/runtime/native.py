"""The native backend: a compiled network and what it needs to run."""

import math
import weakref
from typing import Any

from intone.core import dims
from intone.core.dims import Lengths
from intone.core.pages import aligned
from intone.core.system import clock
from intone.model.interface import Interface
from intone.runtime.artifact import Artifact
from intone.runtime.declarations import ffi
from intone.runtime.interrupts import call_interruptibly
from intone.runtime.pool import Pool

_MOST_LANES_BYTES = 256 << 20
_CACHE_BYTES = 1 << 20  # of a core's own
_MOST_TOGETHER, _TOGETHER_BYTES = 16, 8 << 20  # samples, and their lanes
_LEAST_WORK = 1 << 19  # operations that take longer than handing them to another thread
_LONG_WORK = 1 << 24  # operations that may take long enough to want stopping
_POLLS_PER_SECOND = 20
_MOST_PATIENCE = 1024


class Native:
    """A model's compiled network, with its workers and its spare workspaces."""

    def __init__(self, model: Interface, artifact: Artifact, threads: int) -> None:
        self._model = model  # a program's packed weights are read where they lie
        self.code, self.host, self.library, self.weights, self._check = artifact
        self.threads, self.shares = threads, min(threads, self.code.shares or threads)
        self.pool = Pool(self.host, threads)
        weakref.finalize(self, self.pool.close)

        self._work, self._weight_bytes = model.summary.operations, self.code.weight_bytes
        self.symbols = list(model.summary.symbols)
        self._scratch_bytes = self.shares * self.code.scratch_bytes
        pointers = (self.code.operands + self.code.sizes) * ffi.sizeof("void *")
        self.notes_bytes = aligned(self.code.kernels * ffi.sizeof("intone_job") + pointers)
        self.clock = clock()
        self.workspaces: dict[int, list[Any]] = {}  # by their bytes; one for each call in flight

    def call(self, edges: Any, inputs: int, lengths: Any, slices: Any) -> Any:
        """An `intone_call`, which points to these arrays and does not keep them."""
        record = ffi.new("intone_call *")
        record.network = self.library.intone_run
        record.constants = ffi.cast("void *", self.weights.ctypes.data)
        record.pool, record.length, record.slices = self.pool.shared, lengths, slices
        record.edge, record.inputs, record.outputs = edges, inputs, len(edges) - inputs
        record.together, record.kernels, record.sizes = 1, self.code.kernels, self.code.sizes
        record.clock, record.clock_id = ffi.cast("void *", self.clock.address), self.clock.id
        record.poll_ticks = self.clock.ticks_per_second // _POLLS_PER_SECOND
        record.patience = min(_LONG_WORK // (self._work + 1), _MOST_PATIENCE)
        return record

    def slices(self, lengths: Lengths) -> Any:
        """As an `intone_call` takes them."""
        if not self.code.long_kernels:
            return ffi.NULL
        slices = ffi.new("int32_t[]", self.code.kernels)
        for kernel in self.code.long_kernels:
            count = (
                kernel.slices * math.prod(dims.resolve(kernel.shape, lengths)) // dims.capacity(kernel.shape)
            )
            slices[kernel.index] = -count if kernel.is_in_order else count
        return slices

    def is_plain(self, count: int) -> bool:
        """Whether a batch can go straight to `intone_call_network`, and needs nothing of `run`."""
        return not self._check and count * (self._work + 1) < _LONG_WORK

    def run(self, record: Any, arrays: list[Any], workspace: Any) -> int:
        """A call that Ctrl-C can stop, and that gives no result from weights that have changed."""
        if self._check:
            self._check()
        status = call_interruptibly(self.host, record, arrays, workspace)
        if self._check:
            self._check()
        return status

    def working_bytes(self, lengths: Any) -> int:
        """The arena, and the threads' scratch."""
        return int(self.library.intone_measure_arena(lengths)) + self._scratch_bytes

    def workspace_bytes(self, needed: int) -> int:
        """Calls of about the same size share their workspaces. What they don't use takes no memory."""
        return 1 << (needed - 1).bit_length() if self.symbols else needed

    def samples_together(self, count: int, lane_bytes: int) -> int:
        """How many a thread takes through each kernel in turn, where the weights outgrow its cache."""
        if self.code.long_kernels or self._weight_bytes < max(_CACHE_BYTES, 4 * lane_bytes):
            return 1
        most = min(_MOST_TOGETHER, _TOGETHER_BYTES // lane_bytes)
        rounds = -(-count // (max(most, 1) * self.threads))
        return max(1, -(-count // max(rounds * self.threads, 1)))

    def samples_apart(self, count: int, lane_bytes: int) -> int:
        """How many of a batch run on one thread each. The rest are too few to keep the threads busy."""
        pays = min(count, self.threads) > 1 and count * self._work >= _LEAST_WORK
        if not pays or self.threads * lane_bytes > _MOST_LANES_BYTES:
            return 0
        return count if count % self.threads >= self.shares else count - count % self.threads
