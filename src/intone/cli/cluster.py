"""The option `--scheduler`, as an executor."""

import signal
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

from intone.core.version import __version__
from intone.errors import IntoneError

_PATIENCE_SECONDS = 10

Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Spread the samples over a Dask cluster, as in tcp://127.0.0.1:8786."
    ),
]


@contextmanager
def connected(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    import importlib.metadata

    try:
        import dask.config
        import distributed
    except ImportError:
        raise IntoneError("--scheduler needs Dask. Install it with: pip install 'intone[dask]'") from None
    with ExitStack() as stack:
        if hasattr(signal, "SIGPIPE"):  # a lost connection must be an error, and not a silent end
            stack.callback(signal.signal, signal.SIGPIPE, signal.signal(signal.SIGPIPE, signal.SIG_IGN))
        # Workers share no disk, so models and samples are meant to travel in the tasks.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}))
        try:
            client = stack.enter_context(
                distributed.Client(scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise IntoneError(
                f"no Dask scheduler answers at {scheduler!r} ({error}). "
                "Start one with `dask scheduler`, and give the address that it prints."
            ) from None
        try:
            client.wait_for_workers(1, _PATIENCE_SECONDS)
        except TimeoutError:
            raise IntoneError(
                f"the scheduler at {scheduler} has no workers. Start some with `dask worker {scheduler}`."
            ) from None
        # A worker that cannot import intone would shut down, and leave its tasks waiting.
        versions = client.run(importlib.metadata.version, "intone", on_error="return")
        for worker in (worker for worker, version in versions.items() if version != __version__):
            raise IntoneError(
                f"the worker {worker} needs the same version of intone, {__version__}. Install it."
            )
        yield client.get_executor(pure=False)
