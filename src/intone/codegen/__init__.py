"""A program into C for one target: fuse, plan memory, pack weights, emit."""

from intone.codegen.network import Emitted, KernelCall, emit
from intone.codegen.targets import EXPORT_TARGETS, TARGETS, Target

__all__ = ["EXPORT_TARGETS", "TARGETS", "Emitted", "KernelCall", "Target", "emit"]
