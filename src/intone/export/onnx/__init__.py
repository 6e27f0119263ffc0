"""ONNX files: the integer program itself, or the float graph with its quantization parameters."""
