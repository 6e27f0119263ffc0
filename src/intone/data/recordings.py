"""A recording as a model's input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.core.files import reading
from intone.errors import IntoneError

SUFFIXES = frozenset({".wav", ".wave", ".flac", ".ogg", ".mp3"})

_MOST_CHANNELS = 8  # a longer axis beside the time holds features
_MOST_VALUES = 1 << 28  # 1 GiB of floats, or over four hours at 16 kHz
_MOST_RATE = 1_000_000  # as the file format allows
_FULL_SCALE = 1 << 15


def read_recording(path: Path, rate: int | None) -> tuple[Array, int]:
    """[time, channels] from -1 to 1, and its rate: this one, or else the file's."""
    import soundfile  # it loads a library that other samples do not need

    def damaged(error: Exception) -> IntoneError:
        reason = getattr(error, "error_string", str(error)).rstrip(".")
        return IntoneError(f"cannot read the recording {path}: {reason}. Save it as a WAV file.")

    with (
        reading(path, (soundfile.SoundFileError,), damaged),
        path.open("rb") as file,
        soundfile.SoundFile(file) as stored,
    ):
        if (rate := rate or stored.samplerate) > _MOST_RATE:
            raise IntoneError(f"{path} is sampled at over {_MOST_RATE:,} Hz. Give its values as an array.")
        if stored.frames * stored.channels * max(rate / stored.samplerate, 1) > _MOST_VALUES:
            raise IntoneError(f"{path} has over {_MOST_VALUES:,} values. Cut it into shorter recordings.")
        sound = stored.read(dtype="float32", always_2d=True)
    if not len(sound):
        raise IntoneError(f"the recording {path} is empty. Remove it.")
    if rate == stored.samplerate:
        return sound, rate
    try:
        import soxr
    except ModuleNotFoundError:  # as on Windows for Arm
        raise IntoneError(
            f"{path} is sampled at {stored.samplerate:,} Hz, and converting it needs the package soxr. "
            f"Install that, or save the recording at {rate:,} Hz."
        ) from None
    return soxr.resample(sound, stored.samplerate, rate), rate


def as_samples(path: Path, sound: Array, name: str, shape: Sequence[object] | None, raw: bool) -> Array:
    """A batch for an input of this shape. `raw` is for an input of integers, which takes 16-bit PCM."""
    sizes: list[Any] = list(shape or ())
    sizes = sizes[len(sizes) > 1 :]  # without the batch axis
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    few = [axis for axis in axes if sizes[axis] in range(_MOST_CHANNELS + 1)]
    if len(axes) - len(few) != 1 or len(few) > 1:
        raise IntoneError(
            f'{path} is a recording, but input "{name}" has the shape {list(shape or ())}, which is not that '
            "of a waveform. If it takes a spectrogram, compute that as in training and save it with "
            "numpy.savez. If its channels are open, give them with the option shapes."
        )
    (time,) = set(axes) - set(few)
    channels = sizes[few[0]] if few else 1
    if channels == 1:
        sound = sound.mean(1, keepdims=True)
    elif sound.shape[1] not in (1, channels):
        raise IntoneError(
            f'{path} has {sound.shape[1]} channels, but input "{name}" takes {channels}. Mix it to that many.'
        )
    if raw:
        sound = np.rint(sound * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    length = sizes[time]
    frames = _frames(sound, length) if isinstance(length, int) else sound[None]
    frames = np.broadcast_to(frames, (*frames.shape[:2], channels))
    sizes[time] = frames.shape[1]
    return (frames.swapaxes(1, 2) if few and few[0] < time else frames).reshape(len(frames), *sizes)


def _frames(sound: Array, length: int) -> Array:
    """Silence fills the last one up. A rest of under half a frame would be mostly that, and is dropped."""
    count = max((2 * len(sound) + length) // (2 * length), 1)
    kept = sound[: count * length]
    return np.pad(kept, [(0, count * length - len(kept)), (0, 0)]).reshape(count, length, -1)
