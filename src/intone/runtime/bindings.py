"""Loading compiled code."""

import functools
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import _cffi_backend
import cffi

from intone.errors import IntoneError
from intone.runtime.cache import build_library

# The same as ffi().from_buffer, but with no Python in between.
address_of: Callable[[Any], Any] = _cffi_backend.FFI().from_buffer


def _text(package: str, name: str) -> str:
    return (resources.files(package) / name).read_text("utf-8")


@functools.cache
def ffi() -> Any:
    bindings = cffi.FFI()
    bindings.cdef(_text("intone.codegen", "interface.h") + _text("intone.runtime", "host.h"))
    bindings.cdef("intone_network intone_run; intone_measure intone_measure_arena;")
    bindings.cdef("int sched_yield(void); void clock_gettime(int, int64_t *);")
    return bindings


def load_library(files: Mapping[str, str], cpu: str) -> Any:
    path = build_library(files, cpu)
    try:
        return ffi().dlopen(str(path))
    except OSError as error:
        raise IntoneError(f"{error}. Set INTONE_CACHE to a folder from which programs may run.") from None


@functools.cache
def host_library(cpu: str) -> Any:
    files = {name: _text("intone.runtime", name) for name in ("host.c", "host.h", "pool.h", "edges.h")}
    return load_library(files | {"interface.h": _text("intone.codegen", "interface.h")}, cpu)


@functools.cache
def system_library() -> Any:
    """The C library that Python has loaded. Compiled code links none, and gets pointers from this."""
    return ffi().dlopen(None)
