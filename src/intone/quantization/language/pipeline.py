"""The stages from a language model's files to a model, in order."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone.data.text import excerpts, is_text, read_text, windows
from intone.errors import IntoneError
from intone.importers.decoders import is_decoder, read_decoder
from intone.lowering.decoder import lower_decoder
from intone.model import Model
from intone.quantization.language.fidelity import TextFidelity, measure
from intone.quantization.language.planner import Planner
from intone.quantization.options import Options
from intone.runtime import Generator

log = logging.getLogger(__name__)

_OPTIONS = ("weight_bits", "context", "rounding")
_DEFAULT_CONTEXT = 2048
_WINDOW = 512
_MOST_TOKENS = 1 << 15
_FEW_TOKENS = 2000
_EXCERPTS = 64, 4096  # and their characters: more than those tokens need
_FAILING = 0.5  # a KL divergence


@dataclass(frozen=True)
class DecoderOutcome:
    model: Model
    files: tuple[Path, ...]  # of the original
    tokens: int  # that calibrated
    fidelity: TextFidelity  # on one window, which it was not fitted to if there were enough


def is_language_model(path: Path, calibration: Any) -> bool:
    """A decoder in ONNX that comes with arrays is quantized as any other graph."""
    return (path.suffix.lower() != ".onnx" or is_text(calibration)) and is_decoder(path)


def quantize_decoder(path: Path, calibration: Any, given: Mapping[str, Any]) -> DecoderOutcome:
    options = _checked(given)
    bits, text = options.everywhere.weight_bits or 8, excerpts(read_text(calibration), *_EXCERPTS)
    original = read_decoder(path)
    longest = original.decoder.longest
    context = options.context or min(longest or _DEFAULT_CONTEXT, _DEFAULT_CONTEXT)
    if longest and context > longest:
        raise IntoneError(
            f"context cannot be {context:,}: the model was made for {longest:,} tokens at most."
        )
    length = min(_WINDOW, context)
    every = list(windows(text, original.language, length))
    if not every:
        raise IntoneError(
            "the calibration text is empty. Give some thousand words such as the model will meet."
        )
    judged = every.pop(len(every) // 2) if len(every) > 4 else every[0]
    picked = [
        every[at] for at in np.unique(np.linspace(0, len(every) - 1, _MOST_TOKENS // length, dtype=int))
    ]
    if (tokens := sum(map(len, picked))) < _FEW_TOKENS:
        log.warning("only %d tokens calibrate, which costs accuracy. Give a text of about 20,000.", tokens)
    plan = Planner(original.decoder, picked, bits, options.everywhere.rounding == "gptq").plan(context)
    model = lower_decoder(plan, original.language)
    fidelity = measure(Generator(model), original.decoder, [judged])
    if fidelity.divergence > _FAILING:
        advice = "Try weight_bits=8." if bits < 8 else "Please report this."
        log.warning(
            "its KL divergence from the original is %.2f, so texts will differ. %s",
            fidelity.divergence,
            advice,
        )
    return DecoderOutcome(model, original.files, tokens, fidelity)


def _checked(given: Mapping[str, Any]) -> Options:
    options = Options.parse({name: value for name, value in given.items() if name != "executor"})
    for name in (name for name, value in given.items() if value is not None and name not in _OPTIONS):
        raise IntoneError(f"the option {name} is not for language models, which take {', '.join(_OPTIONS)}.")
    if (bits := options.everywhere.weight_bits) not in (None, 4, 8):
        raise IntoneError(f"weight_bits cannot be {bits} for a language model: it must be 4 or 8.")
    return options
