"""Running a model: compile, cache, load, threads."""

from intone.runtime.processor import runnable_targets
from intone.runtime.session import Session

__all__ = ["Session", "runnable_targets"]
