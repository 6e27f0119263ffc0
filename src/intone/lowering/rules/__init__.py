"""One rule for each canonical operator. Importing this package registers them."""

from intone.lowering.rules import arithmetic, movement, products, reductions, softmax

__all__ = ["arithmetic", "movement", "products", "reductions", "softmax"]
