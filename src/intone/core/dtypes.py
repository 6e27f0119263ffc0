"""The types of a model's inputs and outputs, among which NumPy lacks bfloat16."""

from typing import Any

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # the import also teaches NumPy its name


def is_real(name: str) -> bool:
    return name.removeprefix("b").startswith("float")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype == BFLOAT16
