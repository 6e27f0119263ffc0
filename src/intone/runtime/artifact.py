"""A compiled network, which a Session either builds into its cache or loads from a bundle."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from intone.core.channels import Array
from intone.core.dims import Shape


@dataclass(frozen=True)
class LongKernel:
    """One that is run in slices, so that a call can stop between them."""

    index: int
    slices: int  # at the bounds
    shape: Shape  # with which its work grows
    is_in_order: bool  # it has no shares, but one thread can take it part by part


@dataclass(frozen=True)
class Code:
    """What the runtime must know of one target's code. It is the same on every system."""

    target: str
    features: tuple[str, ...]  # that the processor must have
    kernels: int
    operands: int  # of all kernels together
    sizes: int  # that follow from the lengths
    shares: int | None  # the most threads that a kernel can use; None if the lengths decide
    scratch_bytes: int  # for each thread
    state_bytes: int
    weight_bytes: int  # that the products read
    long_kernels: tuple[LongKernel, ...]


class Artifact(NamedTuple):
    code: Code
    host: Any  # the loaded libraries
    network: Any
    weights: Array
    check: Callable[[], None] | None = None  # fails if weights that lie in a file have changed


def target_asked_for(name: str | None) -> str | None:
    return name or os.environ.get("INTONE_TARGET") or None
