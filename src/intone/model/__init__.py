"""A program with the encodings of its inputs and outputs, and the file that holds them."""

from intone.model.cost import Cost
from intone.model.model import Model, load
from intone.model.ports import Batch, Embedding, Port

__all__ = ["Batch", "Cost", "Embedding", "Model", "Port", "load"]
