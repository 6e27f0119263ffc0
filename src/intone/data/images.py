"""A photo as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from intone.core.channels import Array
from intone.core.images import ImagePreparation, Resize
from intone.errors import IntoneError

_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2", ".j2k"),
    **{name: (f".{name.lower()}",) for name in ("BMP", "GIF", "WEBP", "AVIF", "TGA")},
}
# Pillow lacks these. They count as photos, so that a folder does not lose them in silence.
_UNREADABLE = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
SUFFIXES = frozenset(_UNREADABLE).union(*_FORMATS.values())
_LETTERBOX_GREY = 114  # as detectors are trained


@dataclass(frozen=True)
class Frame:
    """The picture that an input takes."""

    channels: int
    height: int
    width: int
    channels_first: bool

    @staticmethod
    def of(name: str, shape: Sequence[object] | None) -> "Frame":
        sizes = list(shape or ())[-3:] if len(shape or ()) in (3, 4) else []
        first = bool(sizes) and sizes[0] in (1, 3) and (sizes[2] not in (1, 3) or sizes[1] == sizes[2])
        if not first and not (sizes and sizes[2] in (1, 3)):
            raise IntoneError(
                f'input "{name}" has the shape {list(shape or ())}, which is not that of a picture with '
                "1 or 3 channels. Give its samples as arrays, or its shape with the option shapes."
            )
        numbers = [size for size in (sizes if first else [sizes[2], *sizes[:2]]) if isinstance(size, int)]
        if len(numbers) < 3:
            raise IntoneError(
                f'input "{name}" takes pictures of any size, and a program needs one. Choose it with the '
                f"option shapes, as in --shapes {name}={'1,3,224,224' if first else '1,224,224,3'}."
            )
        return Frame(numbers[0], numbers[1], numbers[2], first)


def read_image(path: Path, frame: Frame, how: ImagePreparation, raw: bool) -> Array:
    """Without a batch axis. `raw` is for an input of integers, which takes the pixels as they are."""
    if any(len(numbers) not in (1, frame.channels) for numbers in (how.mean, how.std)):
        raise IntoneError(
            f"mean and std need one number, or one for each of the input's {frame.channels} channels."
        )
    if path.suffix.lower() in _UNREADABLE:
        raise IntoneError(f"cannot read {path.suffix} pictures, such as {path}. Convert them to JPEG or PNG.")
    Image.init()
    try:
        # Only these decoders: another, for PostScript, would run the file as a program.
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
            image = _eight_bit(ImageOps.exif_transpose(file)).convert("L" if frame.channels == 1 else "RGB")
        image = _resized(image, frame, how.resize)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise IntoneError(f"cannot read the picture {path}: {error}. Replace or remove it.") from None
    pixels = np.asarray(image).reshape(frame.height, frame.width, frame.channels)[
        ..., :: -1 if how.bgr else 1
    ]
    values = pixels if raw else ((pixels / 255 - how.mean) / how.std).astype(np.float32)
    return values.transpose(2, 0, 1) if frame.channels_first else values


def _resized(image: Image.Image, frame: Frame, how: Resize) -> Image.Image:
    size, smooth = (frame.width, frame.height), Image.Resampling.BICUBIC
    if how == "crop":
        return ImageOps.fit(image, size, smooth)
    if how == "letterbox":
        return ImageOps.pad(image, size, smooth, color=(_LETTERBOX_GREY,) * frame.channels)
    return image.resize(size, smooth)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit grey instead of scaling it, and warn of a palette with transparency."""
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range it does not state")
    if image.mode.startswith("I"):
        return Image.fromarray(np.rint(np.clip(np.asarray(image), 0, 65535) / 257).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image
