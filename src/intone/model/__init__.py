"""A program with the encodings of its inputs and outputs, and the file that holds them."""

from intone.model.model import Model, load
from intone.model.ports import Batch, Port

__all__ = ["Batch", "Model", "Port", "load"]
