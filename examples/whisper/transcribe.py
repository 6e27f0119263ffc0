"""Speech to text with Whisper-tiny in integers only.

    pip install torch transformers
    python examples/whisper/transcribe.py SPEECH.wav --calibration OTHER.wav... [--compare]

The first run downloads the model (150 MB), exports it and quantizes it. Later runs reuse the files.
"""

import argparse
import math
import os
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
import soxr
from decoding import Arrays, Network, Rules, greedy, word_error_rate, words
from export import export
from transformers import AutoTokenizer, GenerationConfig, WhisperFeatureExtractor

import intone

REPOSITORY = "openai/whisper-tiny"
NETWORKS = ("encoder", "decoder")
CALIBRATION_STEPS = 128  # each holds the keys and values of its sound: 18 MB


def spectrograms(path: Path, extractor: WhisperFeatureExtractor) -> list[Arrays]:
    """The encoder's inputs, for chunks of up to 30 seconds. They are equally long, so none is a scrap."""
    try:
        channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        reason = error.error_string if path.exists() else "there is no such file."
        raise intone.IntoneError(f"cannot read the recording {path}: {reason}") from None
    sound = soxr.resample(channels.mean(1), rate, extractor.sampling_rate)
    if not len(sound):
        raise intone.IntoneError(f"the recording {path} is empty.")
    chunks = np.array_split(sound, math.ceil(len(sound) / extractor.n_samples))
    batches = (extractor(x, sampling_rate=extractor.sampling_rate, return_tensors="np") for x in chunks)
    return [{"features": batch.input_features} for batch in batches]


def rules_for(language: str) -> Rules:
    config = GenerationConfig.from_pretrained(REPOSITORY)
    if (spoken := config.lang_to_id.get(f"<|{language}|>")) is None:
        known = ", ".join(sorted(token.strip("<|>") for token in config.lang_to_id))
        raise intone.IntoneError(f'Whisper has no language "{language}". Give one of {known}.')
    task, plain = config.task_to_id["transcribe"], config.no_timestamps_token_id
    return Rules(
        prompt=[config.decoder_start_token_id, spoken, task, plain],
        end=config.eos_token_id,
        suppressed=config.suppress_tokens,
        suppressed_first=config.begin_suppress_tokens,
        positions=config.max_length,
    )


def in_float(folder: Path) -> list[Network]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at import
    import onnxruntime

    paths = [folder / f"{name}.onnx" for name in NETWORKS]
    if not all(path.exists() for path in paths):
        folder.mkdir(parents=True, exist_ok=True)
        export(REPOSITORY, *paths)

    def network(path: Path) -> Network:
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))

    return [network(path) for path in paths]


def quantize(folder: Path, chunks: Sequence[Arrays], rules: Rules) -> None:
    """The decoder's samples are steps that the float model takes on these chunks."""
    encoder, decoder = in_float(folder)
    steps: list[Arrays] = []

    def recorded(inputs: Arrays) -> Arrays:
        steps.append(inputs)  # its cache goes on filling, but only in rows that this step hides
        return decoder(inputs)

    for chunk in chunks:
        greedy(recorded, encoder(chunk), rules)
    picked = random.Random(0).sample(steps, min(CALIBRATION_STEPS, len(steps)))
    for name, samples in zip(NETWORKS, (chunks, picked), strict=True):
        print(f"Quantizing the {name} on {len(samples)} samples", file=sys.stderr)
        intone.quantize(folder / f"{name}.onnx", samples).save(folder / f"{name}.intone")


def in_integers(folder: Path) -> list[Network]:
    """Sound that is unlike the calibration's is clipped, and not refused."""
    return [intone.Session(intone.load(folder / f"{name}.intone"), saturate=True).run for name in NETWORKS]


def transcribe(networks: Sequence[Network], chunks: Sequence[Arrays], rules: Rules) -> str:
    (encoder, decoder), start = networks, time.perf_counter()
    tokens = [token for chunk in chunks for token in greedy(decoder, encoder(chunk), rules)]
    print(f"{len(tokens)} tokens in {time.perf_counter() - start:.1f} s", file=sys.stderr)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY, clean_up_tokenization_spaces=False)
    return tokenizer.decode(tokens, skip_special_tokens=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Speech to text in integers only.")
    add = parser.add_argument
    add("recording", type=Path)
    add("--calibration", type=Path, nargs="+", metavar="WAV", help="typical speech; default: the recording")
    add("--models", type=Path, default=Path("whisper-tiny"), metavar="FOLDER", help="where they are kept")
    add("--language", default="en", help="that is spoken; default: en")
    add("--compare", action="store_true", help="also run the float model, and give the word error rate")
    given = parser.parse_args()

    extractor, rules = WhisperFeatureExtractor.from_pretrained(REPOSITORY), rules_for(given.language)
    chunks = spectrograms(given.recording, extractor)
    if all((given.models / f"{name}.intone").exists() for name in NETWORKS):
        print(f"Using the models in {given.models}. To calibrate again, delete them.", file=sys.stderr)
    elif given.calibration:
        quantize(
            given.models, [x for path in given.calibration for x in spectrograms(path, extractor)], rules
        )
    else:
        print("Calibrating on the recording itself, which flatters the result.", file=sys.stderr)
        quantize(given.models, chunks, rules)

    print(text := transcribe(in_integers(given.models), chunks, rules))
    if given.compare:
        print(f"In float: {(reference := transcribe(in_float(given.models), chunks, rules))}")
        print(f"Word error rate: {word_error_rate(reference, text):.1%} of {len(words(reference))} words")


if __name__ == "__main__":
    try:
        main()
    except intone.IntoneError as error:
        sys.exit(f"error: {error}")
