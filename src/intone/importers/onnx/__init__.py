"""An ONNX file into the float graph."""
