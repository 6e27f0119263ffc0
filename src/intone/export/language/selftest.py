"""The self-test's text, and what the reference interpreter gives after each piece of it."""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np

from intone.export.c.selftest import Draw
from intone.model import Model
from intone.runtime import Generator
from intone.runtime.sampling import ONE, Sampler

SETTINGS = {"temperature": 3 * ONE // 2, "top_k": 40, "top_p": 7 * ONE // 8, "state": 1}
_PIECES = (9, 1, 1, 2, 3, 133, 1)  # kernels differ for few rows, and the last two pass a span of attention
_MOST_PRODUCTS = 10**10  # beyond that, the text stops before its long piece


@dataclass(frozen=True)
class Piece:
    ids: list[int]
    checksum: int  # CRC-32 of the last logits' little-endian bytes
    token: int  # sampled from them


def pieces(model: Model, weight_bytes: int) -> list[Piece]:
    generator = Generator(model, backend="reference")
    counts = _PIECES if weight_bytes * sum(_PIECES) <= _MOST_PRODUCTS else _PIECES[:-2]
    ends = sorted({min(end, generator.context) for end in itertools.accumulate(counts)})
    ids = Draw(0, 0, 1, generator.vocabulary).codes((ends[-1],)).tolist()
    logits = generator.feed_integer(ids).astype(np.dtype("<i4"))
    temperature, top_k, top_p, seed = SETTINGS.values()
    sample = Sampler(temperature / ONE, top_k, top_p / ONE, seed)
    return [
        Piece(ids[start:end], zlib.crc32(logits[end - 1].tobytes()), sample(logits[end - 1]))
        for start, end in itertools.pairwise([0, *ends])
    ]
