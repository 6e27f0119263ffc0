"""The types of a model's inputs and outputs, among which NumPy lacks bfloat16."""

from typing import Any, Literal

import ml_dtypes
import numpy as np

DType = Literal[
    "bfloat16", "float16", "float32", "float64", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64"
]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # the import also teaches NumPy its name


def is_real(name: str) -> bool:
    return name.removeprefix("b").startswith("float")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype == BFLOAT16
