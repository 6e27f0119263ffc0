"""Language models in ONNX, with past keys and values.

Exporters spell one model in many ways, so no pattern of nodes is matched. The layers with weights are found
by data flow, and what lies between them is run in ONNX Runtime to see what it does.
"""
