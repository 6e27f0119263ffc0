"""An ordered map over any `concurrent.futures.Executor`, whose workers need not share a disk."""

import collections
import functools
import hashlib
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from intone.errors import IntoneError

T = TypeVar("T")
R = TypeVar("R")

_MOST_IN_FLIGHT = 32
_SMALL_BYTES = 1 << 16  # a task of this size costs less to send each time than to ask for
_KEPT_TASKS = 2
_PATIENCE_SECONDS = 30  # enough for Dask to restart a worker

# On a worker: the latest tasks by their hashes. It is only a cache, so a worker may die or join at any time.
_kept: collections.OrderedDict[bytes, Callable[[Any], Any]] = collections.OrderedDict()
_keeping = threading.Lock()


def in_order(
    task: Callable[[T], R], items: Iterable[T], executor: Executor | None, in_flight: int = _MOST_IN_FLIGHT
) -> Iterator[R]:
    """`map(task, items)`, with at most `in_flight` items and results in memory at once.

    Results come in order, so that sums do not depend on timing. `task` carries all that the items share,
    such as a model: it is pickled once, and each worker keeps its copy. So it can build what is costly or
    cannot be pickled in a `cached_property`. Several threads may call one copy at once.
    """
    if executor is None:
        yield from map(task, items)
        return
    if not isinstance(executor, Executor):
        raise IntoneError(
            f"executor cannot be a {type(executor).__name__}: it must be a concurrent.futures.Executor, "
            "such as a ProcessPoolExecutor or Dask's client.get_executor()."
        )
    queue = _Queue(task, executor)
    try:
        for count, item in enumerate(items):
            queue.add(item)
            # A slow start lets workers get a large task before many items have asked for it.
            if len(queue.jobs) >= (min(2 + count // 2, in_flight) if queue.is_large else in_flight):
                yield queue.take()
        while queue.jobs:
            yield queue.take()
    finally:
        for _, future in queue.jobs:
            future.cancel()


class _Unknown:
    """A worker's answer when it does not have the task yet."""


class _Queue:
    def __init__(self, task: Callable[[Any], Any], executor: Executor) -> None:
        self.jobs: collections.deque[tuple[Any, Future[Any]]] = collections.deque()
        self._task, self._executor = task, executor
        self._pickled = b"" if isinstance(executor, ThreadPoolExecutor) else _pickled(task)
        self._key = hashlib.sha256(self._pickled).digest()
        self.is_large = len(self._pickled) > _SMALL_BYTES

    def add(self, item: Any) -> None:
        self.jobs.append((item, self._submit(item, not self.is_large)))

    def take(self) -> Any:
        """The oldest job's result."""
        while True:
            with self._blaming_workers():
                _wait(self.jobs[0][1], self._executor)
                if not _is_unknown(self.jobs[0][1]):
                    return self.jobs.popleft()[1].result()
            self.jobs = collections.deque(
                (item, self._submit(item, True) if _is_unknown(future) else future)
                for item, future in self.jobs
            )

    def _submit(self, item: Any, with_task: bool) -> Future[Any]:
        # As one callable, because Dask would search arguments for tasks of its own.
        remote = functools.partial(_work, self._key, self._pickled if with_task else None)
        with self._blaming_workers():
            return self._executor.submit(functools.partial(remote if self._pickled else self._task, item))

    @contextmanager
    def _blaming_workers(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each kind of executor has its own
            if isinstance(error, IntoneError) or not self._pickled:
                raise
            raise IntoneError(
                f"the workers failed ({type(error).__name__}: {str(error)[:300]}). "
                "Check that they are running, with enough memory and this version of intone. Where "
                'they are spawned, as on Windows and macOS, a script needs `if __name__ == "__main__":`.'
            ) from error


def _is_unknown(future: Future[Any]) -> bool:
    succeeded = future.done() and not future.cancelled() and not future.exception()
    return succeeded and isinstance(future.result(), _Unknown)


def _wait(future: Future[Any], executor: Executor) -> None:
    """A pool breaks when its workers die, but Dask keeps the tasks for new ones, which may never come."""
    # Dask's executor has no public way to its client.
    workers, idle = getattr(getattr(executor, "_client", None), "nthreads", None), 0
    while not wait([future], timeout=1).done:
        idle = idle + 1 if workers and not workers() else 0
        if idle >= _PATIENCE_SECONDS:
            raise IntoneError(
                f"the Dask cluster has had no workers for {_PATIENCE_SECONDS} seconds. If they died, their "
                "logs say why: often it is a lack of memory. Start workers with `dask worker`, and try again."
            )


def _pickled(task: Callable[[Any], Any]) -> bytes:
    try:
        return pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise IntoneError(
            f"cannot send the work to other processes: {error}. Define functions at the top of a module."
        ) from None


def _work(key: bytes, pickled: bytes | None, item: Any) -> Any:
    with _keeping:
        if key not in _kept:
            if pickled is None:
                return _Unknown()
            _kept[key] = pickle.loads(pickled)
        _kept.move_to_end(key)
        task = _kept[key]
        while len(_kept) > _KEPT_TASKS:
            _kept.popitem(last=False)
    return task(item)
