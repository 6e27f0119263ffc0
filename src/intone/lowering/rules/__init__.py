"""One rule for each canonical operator. Importing this package registers them."""

from intone.lowering.rules import arithmetic, functions, movement, products, reductions, softmax

__all__ = ["arithmetic", "functions", "movement", "products", "reductions", "softmax"]
