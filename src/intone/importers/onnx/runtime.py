"""ONNX Runtime, which runs float models and never the integer one. It is imported here alone."""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; it could otherwise report over the network

import onnxruntime

from intone.errors import IntoneError

_ONLY_FATAL = 4


def float_session(
    model: Path | bytes, what: str, threads: int, optimize: bool = True, keeps_memory: bool = True
) -> Any:
    """Unless it may `optimize`, it runs each node as it stands, and keeps no memory between runs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = optimize and keeps_memory
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise IntoneError(f"ONNX Runtime cannot run {what}: {error}") from None
