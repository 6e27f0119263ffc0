"""Rotary positions, and the ways to stretch them over a longer context."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from intone.core.channels import Array

Positive = Annotated[float, Meta(gt=0, lt=1e30)]


class Default(Struct, tag_field="rope_type", tag="default", kw_only=True):
    rope_theta: Annotated[float, Meta(gt=1)]
    original_max_position_embeddings: Positive

    def frequencies(self, head_size: int) -> Array:
        return self.rope_theta ** -(np.arange(0, head_size, 2) / head_size)

    def gain(self) -> float:
        """Of both the queries and the keys."""
        return 1.0


class Linear(Default, tag="linear"):
    factor: Positive

    def frequencies(self, head_size: int) -> Array:
        return super().frequencies(head_size) / self.factor


class Llama3(Default, tag="llama3"):
    """Channels that turn few times within the original context are slowed."""

    factor: Positive
    low_freq_factor: Positive
    high_freq_factor: Positive

    def __post_init__(self) -> None:
        if self.high_freq_factor <= self.low_freq_factor:
            raise ValueError("high_freq_factor must be more than low_freq_factor")

    def frequencies(self, head_size: int) -> Array:
        plain = super().frequencies(head_size)
        turns = plain * self.original_max_position_embeddings / math.tau
        return plain * np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [1 / self.factor, 1])


class Yarn(Default, tag="yarn"):
    """As Llama 3's, but the blend is linear in the channel."""

    factor: Positive
    attention_factor: Positive | None = None
    beta_fast: Positive = 32
    beta_slow: Positive = 1
    mscale: Annotated[float, Meta(ge=0, lt=1e30)] = 0
    mscale_all_dim: Annotated[float, Meta(ge=0, lt=1e30)] = 0
    truncate: bool = True

    def frequencies(self, head_size: int) -> Array:
        turns = self.original_max_position_embeddings / math.tau
        low, high = (
            head_size / 2 * math.log(turns / x, self.rope_theta) for x in (self.beta_fast, self.beta_slow)
        )
        if self.truncate:
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, head_size - 1)
        slowed = np.clip((np.arange(head_size // 2) - low) / (high - low or 0.001), 0, 1)
        return np.asarray(super().frequencies(head_size) * (1 - slowed + slowed / self.factor))

    def gain(self) -> float:
        growth = 0.1 * math.log(max(self.factor, 1))
        above, below = (self.mscale, self.mscale_all_dim) if self.mscale and self.mscale_all_dim else (1, 0)
        return self.attention_factor or (1 + above * growth) / (1 + below * growth)


Rope = Default | Linear | Llama3 | Yarn
KINDS: dict[str, type[Rope]] = {"default": Default, "linear": Linear, "llama3": Llama3, "yarn": Yarn}
