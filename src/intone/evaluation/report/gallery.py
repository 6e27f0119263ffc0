"""Panels as pictures within the page."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from intone.evaluation.tasks.task import Panel

_LONGEST = 512  # pixels of a side
_HUE_STEP = 137.5  # degrees: the golden angle, which keeps any few classes far apart
_TINT = 0.55


@dataclass(frozen=True)
class Drawn:
    url: str
    width: int
    height: int


def colour(index: int) -> str:
    return f"hsl({index * _HUE_STEP % 360:.0f}, 100%, 60%)"


def drawn(panel: Panel) -> Drawn:
    """Its boxes are left to the page, where they stay sharp."""
    pixels = np.rint(255 * panel.pixels.clip(0, 1)).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    zoom = _LONGEST / max(image.size)
    size = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
    image = image.resize(size, Image.Resampling.NEAREST if zoom > 2 else Image.Resampling.BICUBIC)
    if panel.classes is not None:
        classes = np.asarray(
            Image.fromarray(panel.classes.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
        )
        present, positions = np.unique(classes, return_inverse=True)
        tints = np.array([ImageColor.getrgb(colour(index)) for index in present])[positions]
        grey = np.asarray(image.convert("L"))[..., None]  # so that all colour is a class's
        share = _TINT * (classes != 0)[..., None]
        image = Image.fromarray(np.rint(grey * (1 - share) + tints * share).astype(np.uint8))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return Drawn(f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}", *size)
