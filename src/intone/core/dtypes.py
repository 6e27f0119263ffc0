"""The types of a model's inputs and outputs, among which NumPy lacks bfloat16."""

import importlib
from typing import Any, Literal

import numpy as np

from intone.errors import needing

DType = Literal[
    "bfloat16", "float16", "float32", "float64", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64"
]


def teach_numpy(name: DType) -> None:
    """Only where it is needed, since the import can take over half a second."""
    if name == "bfloat16":
        with needing("bfloat16", "another package. Install it with: pip install ml-dtypes"):
            importlib.import_module("ml_dtypes")


def is_real(name: str) -> bool:
    return name.removeprefix("b").startswith("float")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"
