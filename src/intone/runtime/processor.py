"""Which targets this processor can run."""

import os

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from intone.codegen import TARGETS, Target
from intone.errors import IntoneError, suggestion


def runnable_targets() -> list[Target]:
    """Slowest first. NumPy has already asked the processor, and the system, what may be used."""
    features = {name.lower() for name, present in __cpu_features__.items() if present}
    return [target for target in TARGETS.values() if target.features <= features]


def pick_target(name: str | None) -> Target:
    """The one asked for, by argument or by INTONE_TARGET; else the fastest."""
    runnable = {target.name: target for target in runnable_targets()}
    name = name or os.environ.get("INTONE_TARGET") or list(runnable)[-1]
    if not isinstance(name, str) or name not in runnable:
        problem = "this processor cannot run" if str(name) in TARGETS else "there is no"
        raise IntoneError(f'{problem} target "{name}".{suggestion(name, list(runnable))}')
    return runnable[name]
