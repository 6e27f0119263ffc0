"""Compiling a model: for this process, or for a bundle."""

import functools
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from intone.codegen import Emitted, KernelCall, Target, emit
from intone.codegen.skipping import TOKENS
from intone.core import dims
from intone.core.pages import aligned_bytes
from intone.core.system import System, this_system
from intone.errors import IntoneError
from intone.ir import ops
from intone.model import Model
from intone.runtime.artifact import Artifact, Code, LongKernel
from intone.runtime.cache import build_library
from intone.runtime.declarations import ffi
from intone.runtime.native import Native
from intone.runtime.processor import pick_target
from intone.runtime.runner import Runner

_SLICE = 1 << 26  # operations for each lane of a vector, which take some tens of milliseconds
_MOST_SLICES = 1 << 20


def source_text(name: str, package: str = "intone.runtime") -> str:
    return (resources.files(package) / name).read_text("utf-8")


def build_host(cpu: str, system: System) -> Path:
    files = {
        name: source_text(name) for name in ("host.c", "host.h", "watch.h", "pool.h", "lockstep.h", "edges.h")
    }
    files["interface.h"] = source_text("interface.h", "intone.codegen")
    return build_library(files, cpu, system)


def build_network(model: Model, emitted: Emitted, weights_bytes: int, target: Target, system: System) -> Path:
    counts = {
        "INPUT_COUNT": len(model.inputs),
        "OUTPUT_COUNT": len(model.outputs),
        "LENGTH_COUNT": len(model.program.symbols),
        "STATE_BYTES": emitted.state_bytes,
        "WEIGHTS_BYTES": weights_bytes,
    }
    files = {name: source_text(name) for name in ("library.c", "library.h")}
    files["network.h"] = emitted.source
    files |= {f"unit{i}.c": f'#define UNIT {i}\n#include "network.h"\n' for i in range(1, emitted.units)}
    files["counts.h"] = "".join(f"#define {name} {count}\n" for name, count in counts.items())
    return build_library(files, target.cpu, system)


def code_of(emitted: Emitted, target: Target) -> Code:
    shares = [call.shares for call in emitted.calls if isinstance(call.shares, int)]
    values = (value for call in emitted.calls for value in call.values)
    return Code(
        target.name,
        tuple(sorted(target.features)),
        len(emitted.calls),
        sum(len(x.arguments) for call in emitted.calls for x in (call, *(call.instead or ())[1:])),
        emitted.sizes,
        max(shares) if len(shares) == len(emitted.calls) else None,
        emitted.scratch_bytes,
        emitted.state_bytes,
        sum(x.inputs[1].nbytes for x in values if x.op.is_product and ops.data_of(x.inputs[-1]) is not None),
        tuple(_long_kernels(emitted, target)),
    )


def _long_kernels(emitted: Emitted, target: Target) -> Iterator[LongKernel]:
    for index, call in enumerate(emitted.calls):
        slices = min(sum(value.cost for value in call.values) // (_SLICE * target.lanes), _MOST_SLICES)
        if slices > 1:
            main = max(call.values, key=lambda value: value.cost)
            unpadded = {x.name: x.bound for x in main.symbols if x.name == TOKENS}
            shape = tuple(dims.substitute(dim, unpadded) for dim in main.shape)
            yield LongKernel(index, slices, shape, isinstance(main.op, ops.Scan))


def build(model: Model, name: str | None) -> Artifact:
    """For this process alone: it reads packed weights where the model has them, so keep the model."""
    target = pick_target(name)
    return _built(model, target, emit(model.program, target, borrows=True))


def _built(model: Model, target: Target, emitted: Emitted) -> Artifact:
    network = _load(build_network(model, emitted, emitted.constant_bytes, target, this_system()))
    weights = aligned_bytes(emitted.constant_bytes)
    emitted.write_constants(weights)
    return Artifact(code_of(emitted, target), _host(target.cpu), network, weights)


def profile(
    model: Model, inputs: Mapping[str, Any], threads: int, repeats: int
) -> list[tuple[KernelCall, float]]:
    """Each kernel with the seconds that it takes."""
    target = pick_target(None)
    emitted = emit(model.program, target, borrows=True)
    runner = Runner(model, Native(model, _built(model, target, emitted), threads), reals=True)
    return list(zip(emitted.calls, runner.profile(inputs, repeats), strict=True))


@functools.cache
def _host(cpu: str) -> Any:
    return _load(build_host(cpu, this_system()))


def _load(path: Path) -> Any:
    try:
        return ffi.dlopen(str(path))
    except OSError as error:
        raise IntoneError(f"{error}. Set INTONE_CACHE to a folder from which programs may run.") from None
