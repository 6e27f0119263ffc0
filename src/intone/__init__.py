"""Compiles neural networks into integer programs that are proven not to overflow."""

from intone.api import quantize
from intone.errors import IntoneError
from intone.model import Model, load
from intone.runtime import Session

__all__ = ["IntoneError", "Model", "Session", "load", "quantize"]
