"""One reader for each ONNX operator. Importing this package registers them."""

from intone.frontend.readers import arithmetic, functions, movement, products, reductions

__all__ = ["arithmetic", "functions", "movement", "products", "reductions"]
