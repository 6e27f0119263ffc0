"""Each TFLite operator in ONNX's."""

from intone.importers.tflite.operators import arithmetic, layers, movement  # noqa: F401
