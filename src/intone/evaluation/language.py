"""What quantizing cost a language model."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone.core.progress import track
from intone.data.text import read_text, windows
from intone.errors import IntoneError
from intone.importers.decoders import read_decoder
from intone.model import Model
from intone.model.signature import Signature
from intone.quantization.language.fidelity import TextFidelity, measure
from intone.quantization.language.pipeline import DecoderOutcome
from intone.runtime import Generator

_WINDOW = 2048


@dataclass(frozen=True)
class TextSummary:
    output: str
    float_bytes: int
    bytes: int
    calibration_tokens: int
    context: int
    fidelity: TextFidelity


def summarize_text(outcome: DecoderOutcome, saved: Path) -> TextSummary:
    before, context = (
        sum(file.stat().st_size for file in outcome.files),
        Signature.of(outcome.model.summary).context,
    )
    return TextSummary(str(saved), before, saved.stat().st_size, outcome.tokens, context, outcome.fidelity)


def evaluate_text(
    model: Model, against: Path, source: Any, threads: int | None, others: Mapping[str, object]
) -> TextFidelity:
    """On the whole text, in windows that do not overlap. `others` are the options of other models."""
    assert model.language
    for name in (name for name, value in others.items() if value):
        raise IntoneError(f"{name} is not for language models. Leave it out.")
    text, original, signature = read_text(source), read_decoder(against), Signature.of(model.summary)
    same = original.language.parsed.get_vocab() == model.language.parsed.get_vocab()
    if not same or len(original.decoder.embedding) != signature.vocabulary:
        raise IntoneError(f"{against} is not the model that was quantized: it has other tokens.")
    every = windows(
        text, model.language, min(signature.context, original.decoder.longest or _WINDOW, _WINDOW)
    )
    if (first := next(every, None)) is None:
        raise IntoneError("the text has too few tokens to predict one. Give some thousand words.")
    return measure(
        Generator(model, threads), original.decoder, track(itertools.chain([first], every), "Reading")
    )
