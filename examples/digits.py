"""Quantize the digit classifier that comes with intone, for the examples: python digits.py OUT.intone"""

import sys
from importlib import resources
from pathlib import Path

import numpy as np

import intone

LEVELS = 16  # a pixel counts the inked dots of a 4x4 block


def main(path: Path) -> None:
    with resources.as_file(resources.files("intone.analysis")) as package:
        with np.load(package / "digits" / "digits.npz") as digits:
            calibration = (digits["calibration"] / LEVELS).astype(np.float32)
        model = intone.quantize(package / "digits" / "digits.onnx", calibration)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
