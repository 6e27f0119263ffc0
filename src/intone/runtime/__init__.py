"""Running a model: compile, cache, load, threads."""

from intone.runtime.generator import Generator
from intone.runtime.processor import runnable_targets
from intone.runtime.session import Session

__all__ = ["Generator", "Session", "runnable_targets"]
