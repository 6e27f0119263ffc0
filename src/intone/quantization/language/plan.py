"""What has been decided about a language model."""

from collections.abc import Sequence
from dataclasses import dataclass

from intone.core.channels import Array
from intone.graph.decoder import Attention, Norm, Perceptron


@dataclass(frozen=True, eq=False)
class Matrix:
    """A rounded linear layer: `y = (x / balance) @ (codes * multipliers).T * scales + bias`."""

    codes: Array  # these two are packed, as in `ops.BlockWeights`
    multipliers: Array
    bits: int
    scales: Array  # [outputs]
    balance: Array  # [inputs]
    bias: Array | None = None
    reach: Array | None = None  # [outputs]: after a norm, no input gives a greater magnitude


@dataclass(frozen=True, eq=False)
class Block:
    """Its norm has no bias, since the layers after it have taken that."""

    original: Attention | Perceptron
    first: Sequence[Matrix]  # those after the norm, which share one balance
    last: Matrix


@dataclass(frozen=True, eq=False)
class DecoderPlan:
    context: int
    embedding: Matrix
    positions: Array | None
    blocks: Sequence[Block]
    norm: Norm
    head: Matrix
    reach: float  # where the residual stream saturates
