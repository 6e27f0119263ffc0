"""A float graph and its plan into a model, with one rule for each operator."""

from intone.lowering.walk import lower

__all__ = ["lower"]
