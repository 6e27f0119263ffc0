"""A program into C for one target: fuse, plan memory, pack weights, emit."""

from intone.codegen.network import Emitted, Step, emit
from intone.codegen.targets import TARGETS, Target

__all__ = ["TARGETS", "Emitted", "Step", "Target", "emit"]
