"""Comparing a language model's program with its original, on a text."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.graph.decoder import Decoder, Linear
from intone.runtime import Generator

_ROWS = 128  # of logits at once


@dataclass(frozen=True)
class TextFidelity:
    tokens: int  # that were predicted
    perplexity: float
    original_perplexity: float
    divergence: float  # KL from the original's distribution, in nats: the mean
    agreement: float  # the share of positions with the original's top token, in percent


def by_position(generator: Generator, decoder: Decoder, ids: Array) -> Array:
    """For each token but the first: both log-probabilities, the divergence, and agreement on the top."""
    generator.reset()
    read, head, rows = (
        decoder(ids[:-1]),
        Linear(decoder.head.weight.astype(np.float32), decoder.head.bias),
        [],
    )
    for part in (slice(start, start + _ROWS) for start in range(0, len(read), _ROWS)):
        ours, theirs = _log_softmax(generator.feed(ids[:-1][part].tolist())), _log_softmax(head(read[part]))
        true = np.arange(len(ours)), ids[1:][part]
        divergence = np.einsum("tv,tv->t", np.exp(theirs), theirs - ours)
        rows.append([ours[true], theirs[true], divergence, ours.argmax(1) == theirs.argmax(1)])
    return np.concatenate(rows, 1)


def measure(generator: Generator, decoder: Decoder, windows: Iterable[Array]) -> TextFidelity:
    figures = np.concatenate([by_position(generator, decoder, ids) for ids in windows], 1)
    ours, theirs, divergence, agreement = map(float, figures.mean(1))
    return TextFidelity(
        figures.shape[1], float(np.exp(-ours)), float(np.exp(-theirs)), divergence, 100 * agreement
    )


def _log_softmax(logits: Array) -> Array:
    x = np.subtract(logits, logits.max(1, keepdims=True), dtype=np.float64)
    return np.asarray(x - np.log(np.exp(x).sum(1, keepdims=True)))
