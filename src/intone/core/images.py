"""How a photo becomes an input. A model keeps this, so that every command prepares photos alike."""

from dataclasses import dataclass
from typing import Literal

Resize = Literal["crop", "stretch", "letterbox"]


@dataclass(frozen=True)
class ImagePreparation:
    """An input is `(pixel / 255 - mean) / std`, in the model's channel order."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    resize: Resize = "crop"
