"""Worker threads that persist between calls. They spin in C for a moment, then sleep in Python."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from intone.core.pages import aligned_bytes
from intone.core.system import yield_address
from intone.runtime.declarations import ffi

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Pool:
    def __init__(self, host: Any, threads: int) -> None:
        """The caller is thread 0, and the workers follow."""
        self._host = host
        self._slots = aligned_bytes(threads * ffi.sizeof("intone_slot"))
        self.shared = ffi.new("intone_pool *")
        self.shared.slot = ffi.cast("intone_slot *", self._slots.ctypes.data)
        self.shared.threads = threads
        self.shared.give_way = ffi.cast("int (*)(void)", yield_address())
        self.sleeping: set[int] = set()
        self._alarms: dict[int, threading.Semaphore] = {}
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        """Start with no threads: at first, and in the child of a fork, which inherits none."""
        self._slots[:] = 0
        self.shared.busy = 0
        self._alarms.clear()
        self.sleeping.update(range(1, self.shared.threads))

    def wake(self, workers: Iterable[int]) -> None:
        for index in workers:
            try:
                self.sleeping.remove(index)
            except KeyError:  # it is awake, perhaps because another caller woke it
                continue
            if index in self._alarms:
                self._alarms[index].release()
                continue
            alarm = self._alarms[index] = threading.Semaphore()
            with contextlib.suppress(RuntimeError):  # no thread to be had: the caller does its parts
                threading.Thread(target=self._serve, args=(index, alarm), name="intone", daemon=True).start()

    def _serve(self, index: int, alarm: threading.Semaphore) -> None:
        while alarm.acquire() and not self.shared.closed:
            self._host.intone_work(self.shared, index)
            self.sleeping.add(index)
            if self.shared.busy:  # a call began while this thread waited for the interpreter
                self.wake([index])

    def close(self) -> None:
        self.shared.closed = 1
        for alarm in list(self._alarms.values()):
            alarm.release()


def _after_fork() -> None:
    for pool in _pools:
        pool._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
