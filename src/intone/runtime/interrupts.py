"""Letting Ctrl-C, or any other signal's handler, stop a long call into C.

Python runs such handlers only on its main thread, and only between its own instructions. So C calls an empty
function now and then, and what a handler raises in there stops the call and is raised again after it.
"""

import functools
import threading
from typing import Any

from intone.runtime.declarations import ffi

_raised: list[BaseException] = []


@functools.cache
def _poll() -> Any:
    """None where the system lets no process make executable memory, which a callback takes."""
    try:
        return ffi.callback("int (void)", lambda: 0, 1, lambda _, error, __: _raised.append(error))
    except MemoryError:
        return None


def call_interruptibly(host: Any, record: Any, arrays: list[Any], workspace: Any) -> int:
    if threading.get_ident() != threading.main_thread().ident or _poll() is None:
        return int(host.intone_call_network(record, arrays, workspace))
    _raised.clear()
    status = host.intone_call_watched(record, arrays, workspace, _poll())
    if status == host.INTONE_STOPPED:
        raise _raised.pop() if _raised else KeyboardInterrupt  # a second one came as the first was noted
    return int(status)
