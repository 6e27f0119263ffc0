"""A photo as a model's input."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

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
_UPRIGHT = {  # for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_BLACK = 1 / 16  # of the range: what a 12-bit camera fills of 16 bits
_NEARLY_WHITE = 224
_ROUNDED = 0.02  # what rounding its sides does to a small picture's proportions


Region = tuple[
    float, float, float, float
]  # left, top, right and bottom, as fractions of a width and a height
WHOLE: Region = (0, 0, 1, 1)


@dataclass(frozen=True)
class Placement:
    """Where the part of a picture that the model sees lies in the picture, and where in the input."""

    path: Path
    size: tuple[int, int]  # the picture's width and height, upright
    in_picture: Region = WHOLE
    in_input: Region = WHOLE

    def check_proportions(self, label: str, width: float, height: float) -> None:
        """A label may be of a larger or a smaller copy."""
        if not math.isclose(width / height, self.size[0] / self.size[1], rel_tol=_ROUNDED):
            raise IntoneError(
                f"{self.path} is {self.size[0]}x{self.size[1]} when upright, but {label} is "
                f"{width:g}x{height:g}. Give them the same proportions."
            )


@dataclass(frozen=True)
class Frame:
    """The picture that an input takes. A side that is open is None."""

    channels: int
    height: int | None
    width: int | None
    channels_first: bool

    @staticmethod
    def of(name: str, shape: Sequence[object] | None) -> "Frame":
        sizes = list(shape or ())[-3:] if len(shape or ()) in (3, 4) else []
        sizes = [3 if "channel" in str(size) else size for size in sizes]  # as Optimum leaves them open
        first = bool(sizes) and sizes[0] in (1, 3) and (sizes[2] not in (1, 3) or sizes[1] == sizes[2])
        if not first and not (sizes and sizes[2] in (1, 3)):
            raise IntoneError(
                f'input "{name}" has the shape {list(shape or ())}, which is not that of a picture with '
                "1 or 3 channels. Give its samples as arrays, or its shape with the option shapes."
            )
        channels, *sides = sizes if first else [sizes[2], *sizes[:2]]
        height, width = (side if isinstance(side, int) else None for side in sides)
        return Frame(1 if channels == 1 else 3, height, width, first)


def read_image(path: Path, frame: Frame, how: ImagePreparation, raw: bool) -> tuple[Array, Placement]:
    """Without a batch axis. `raw` is for an input of integers, which takes the pixels as they are."""
    if any(len(numbers) not in (1, frame.channels) for numbers in (how.mean, how.std)):
        raise IntoneError(
            f"mean and std need one number, or one for each of the input's {frame.channels} channels."
        )
    picture = read_picture(path, frame.channels)
    with _decoding(path):
        image, in_picture, in_input = _resized(picture, frame, how.resize)
    pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if how.bgr else 1]
    values = pixels if raw else ((pixels / 255 - how.mean) / how.std).astype(np.float32)
    placement = Placement(path, picture.size, in_picture, in_input)
    return values.transpose(2, 0, 1) if frame.channels_first else values, placement


def read_picture(path: Path, channels: int) -> Image.Image:
    return _upright(path, lambda stored: _opaque(_eight_bit(stored), "L" if channels == 1 else "RGB"))


def read_mask(path: Path) -> Array | None:
    """Each pixel's class: its grey, or its place in the palette. None for a picture in colours."""
    image = _upright(path, Image.Image.copy)
    bands = np.atleast_3d(np.asarray(image))[..., : 3 if len(image.getbands()) > 2 else 1]
    is_grey = image.mode != "F" and (bands == bands[..., :1]).all()
    return bands[..., 0].astype(np.int64) if is_grey else None


def _upright(path: Path, converted: Callable[[Image.Image], Image.Image]) -> Image.Image:
    if path.suffix.lower() in _UNREADABLE:
        raise IntoneError(f"cannot read {path.suffix} pictures, such as {path}. Convert them to JPEG or PNG.")
    Image.init()
    # Only these decoders: another, for PostScript, would run the file as a program.
    formats = [name for name in _FORMATS if name in Image.OPEN]
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is rotated.
    with _decoding(path), path.open("rb") as file, Image.open(file, formats=formats) as stored:
        stored.load()  # which turns a TIFF upright
        # ImageOps.exif_transpose also writes the other tags back, and fails on a mistyped one.
        turn = _UPRIGHT.get(stored.getexif().get(Tag.Orientation, 1))
        image = converted(stored)
        return image if turn is None else image.transpose(turn)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise IntoneError(
            f"cannot read the picture {path}: cannot identify its format. Save it as PNG."
        ) from None
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise IntoneError(f"cannot read the picture {path}: {error}. Replace or remove it.") from None


def _resized(image: Image.Image, frame: Frame, how: Resize) -> tuple[Image.Image, Region, Region]:
    """With the regions of a `Placement`. An open side follows the other one, so that shapes are kept."""
    zoom = frame.height / image.height if frame.height else (frame.width or image.width) / image.width
    width, height = size = (
        frame.width or max(round(image.width * zoom), 1),
        frame.height or max(round(image.height * zoom), 1),
    )
    smooth = Image.Resampling.BICUBIC
    if how == "stretch" or not (frame.width and frame.height):
        return image.resize(size, smooth), WHOLE, WHOLE
    if how == "crop":
        wider = (image.width / image.height) / (width / height)
        x, y = (1 - min(1 / wider, 1)) / 2, (1 - min(wider, 1)) / 2
        return ImageOps.fit(image, size, smooth), (x, y, 1 - x, 1 - y), WHOLE
    inner = ImageOps.contain(image, size, smooth)
    boxed = Image.new(image.mode, size, (_LETTERBOX_GREY,) * frame.channels)
    x, y = round((width - inner.width) / 2), round((height - inner.height) / 2)
    boxed.paste(inner, (x, y))
    return boxed, WHOLE, (x / width, y / height, (x + inner.width) / width, (y + inner.height) / height)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip deeper grey instead of scaling it, and leaves a TIFF's account of it unread."""
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range it does not state")
    tags: Any = getattr(image, "tag_v2", {})  # of a TIFF
    is_deep_grey, is_signed = image.mode.startswith("I"), tags.get(Tag.SampleFormat, (1,))[0] == 2
    bits = tags.get(Tag.BitsPerSample, (16 if is_deep_grey else 8,))[0]
    is_raw = tags.get(Tag.Compression, 1) == 1
    if is_signed and (bits == 8 or (tags.prefix == b"MM" and not is_raw)):
        raise ValueError("Pillow misreads its signed pixels, so it needs saving with unsigned ones")
    if bits > 8 and not is_deep_grey and is_raw and tags.get(Tag.PlanarConfiguration) == 2:
        raise ValueError("Pillow misreads its separate planes, so it needs saving with compression")
    if bits <= 8:
        return image
    if not is_deep_grey:
        _check_range(np.asarray(image.convert("RGB")).astype(np.uint16) << 8, 65535)  # Pillow kept 8 bits
        return image
    pixels = np.asarray(image).astype(np.int32 if is_signed else np.uint32)
    white = 2 ** (bits - 1 if is_signed else bits) - 1
    if bits == 32:  # mostly an array of int32 that held a picture of 8 or 16 bits
        white = next(most for most in (255, 65535, white) if pixels.max() <= most)
    _check_range(pixels, white)
    grey = np.rint(pixels / white * 255).astype(np.uint8)
    result = Image.fromarray(255 - grey if tags.get(Tag.PhotometricInterpretation) == 0 else grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(pixels != image.info["transparency"]))
    return result


def _check_range(pixels: Array, white: int) -> None:
    if pixels.min() < 0 or 0 < pixels.max() < white * _NEARLY_BLACK:
        raise ValueError(
            f"its pixels go from {pixels.min()} to {pixels.max()}, where black is 0 and white {white}, "
            "so it needs scaling to that range or to 8 bits"
        )


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    """On white, as viewers show it, unless it is itself so light that it would vanish there."""
    if not image.has_transparency_data:
        return image.convert(mode)
    image = image.convert("RGBA")
    colours, alpha = image.convert(mode), image.getchannel("A")
    if not alpha.getbbox():  # some programs leave the fourth channel at 0, unused
        return colours
    is_light = min(ImageStat.Stat(colours, alpha).median) >= _NEARLY_WHITE
    return Image.composite(colours, Image.new(mode, image.size, "black" if is_light else "white"), alpha)
