"""Quantize the digit classifier that comes with intone, for the examples: python digits.py OUT.intone"""

import sys
from pathlib import Path

import intone


def main(path: Path) -> None:
    digits = intone.digits()
    model = intone.quantize(digits.model, digits.calibration)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
