"""A small classifier with its data, for the demo and the tutorial. README.md says where they come from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from intone.core.channels import Array

_LEVELS = 16  # a pixel counts the inked dots of a 4x4 block


class Digits(NamedTuple):
    model: Path  # an ONNX file, from "image" to "scores"
    calibration: Array  # 200 of the images that it was trained on
    test: Array  # 500 others
    labels: Array  # the digit in each of those


def digits() -> Digits:
    """A small classifier of handwritten digits, with images to try it on. It comes with intone."""
    folder = Path(__file__).parent
    with np.load(folder / "digits.npz") as data:
        calibration, test = ((data[part] / _LEVELS).astype(np.float32) for part in ("calibration", "test"))
        return Digits(folder / "digits.onnx", calibration, test, data["labels"])
