"""Which targets this processor can run."""

from intone.codegen import TARGETS, Target
from intone.core.system import processor_features
from intone.errors import IntoneError, suggestion
from intone.runtime.artifact import target_asked_for


def runnable_targets() -> list[Target]:
    """Slowest first."""
    return [target for target in TARGETS.values() if target.features <= processor_features()]


def pick_target(name: str | None) -> Target:
    """The one asked for, by argument or by INTONE_TARGET; else the fastest."""
    runnable = {target.name: target for target in runnable_targets()}
    name = target_asked_for(name) or list(runnable)[-1]
    if not isinstance(name, str) or name not in runnable:
        problem = "this processor cannot run" if str(name) in TARGETS else "there is no"
        raise IntoneError(f'{problem} target "{name}".{suggestion(name, list(runnable))}')
    return runnable[name]
