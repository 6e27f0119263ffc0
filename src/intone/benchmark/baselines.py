"""The runtimes that a user would pick instead, each quantized as its own guide recommends."""

import contextlib
import functools
import importlib.util
import io
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from intone.core.channels import Array
from intone.importers.onnx.model import OnnxModel
from intone.importers.onnx.runtime import float_session

log = logging.getLogger(__name__)

Feed = Mapping[str, Array]
Engine = Callable[[Feed], object]

_OPSET_WITH_CHANNELS = 13


def peer_engines(
    source: OnnxModel, feeds: Sequence[Feed], calibrate: bool, attends: bool, threads: int, scratch: Path
) -> dict[str, Engine]:
    """Every peer that is installed and can take the model. One that fails is reported and left out."""
    form, calibrate = "as it is" if source.is_quantized else "float", calibrate and not source.is_quantized
    form = f"translated, {'QDQ' if source.is_quantized else 'float'}" if source.tflite else form
    path = functools.cache(lambda: _file(source, scratch))
    makers: dict[str, Callable[[], Engine]] = {
        f"ONNX Runtime, {form}": lambda: _onnx_runtime(path(), threads)
    }
    if calibrate:
        makers["ONNX Runtime, int8"] = lambda: _onnx_runtime(_static_by_ort(path(), feeds, scratch), threads)
    if calibrate and attends:
        makers["ONNX Runtime, dynamic int8"] = lambda: _onnx_runtime(
            _dynamic_by_ort(path(), scratch), threads
        )
    if importlib.util.find_spec("openvino"):
        makers[f"OpenVINO, {form}"] = lambda: _openvino(path(), feeds, False, attends, threads)
        if calibrate and importlib.util.find_spec("nncf"):
            makers["OpenVINO, int8"] = lambda: _openvino(path(), feeds, True, attends, threads)
    engines = {}
    for name, make in makers.items():
        try:
            with _quietly():
                engine = make()
                engine(feeds[0])
            engines[name] = engine
        except Exception as error:  # of any type, from code that is not ours
            log.warning(
                "%s cannot run %s: %s", name, source.path, str(error).strip().rpartition("\n")[2][:200]
            )
    return engines


def _file(source: OnnxModel, scratch: Path) -> Path:
    """Of a model that was cut, the peers get the same part."""
    if source.is_file and not source.is_quantized:
        return source.path
    onnx.save(source.standard(), path := scratch / "model.onnx")
    return path


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Both quantizers print progress and advice, which would spoil `--json`."""
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _onnx_runtime(path: Path, threads: int) -> Engine:
    return functools.partial(float_session(path, str(path), threads).run, None)


def _dynamic_by_ort(path: Path, scratch: Path) -> Path:
    """Its advice for transformers."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(path, result := scratch / "dynamic.onnx", ["MatMul"], per_channel=True)
    return result


def _static_by_ort(path: Path, feeds: Sequence[Feed], scratch: Path) -> Path:
    """Static, per channel, uint8 by int8."""
    from onnxruntime import quantization

    class Reader:
        get_next = staticmethod(functools.partial(next, iter(feeds), None))

    model = onnx.load(path)
    for value in [value for value in model.graph.input if value.name not in feeds[0]]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, onnx.IR_VERSION_2020_5_8)
    if max(entry.version for entry in model.opset_import if not entry.domain) < _OPSET_WITH_CHANNELS:
        model = onnx.version_converter.convert_version(model, _OPSET_WITH_CHANNELS)
    prepared, result = scratch / "prepared.onnx", scratch / "int8.onnx"
    onnx.save(model, prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(prepared, result, Reader(), per_channel=True, activation_type=unsigned)
    return result


def _openvino(path: Path, feeds: Sequence[Feed], int8: bool, attends: bool, threads: int) -> Engine:
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)  # without it, neither package reports over the network
    import openvino

    core = openvino.Core()
    graph = core.read_model(path)
    axes = {
        name: zip(*(feed[name].shape for feed in feeds), strict=True)
        for name in feeds[0]
        if feeds[0][name].ndim
    }
    graph.reshape({name: [n[0] if len(set(n)) == 1 else -1 for n in sizes] for name, sizes in axes.items()})
    if int8:
        import nncf

        preset = nncf.ModelType.TRANSFORMER if attends else None
        graph = nncf.quantize(graph, nncf.Dataset(feeds), subset_size=len(feeds), model_type=preset)
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    return functools.partial(
        core.compile_model(graph, "CPU", config).create_infer_request().infer, share_inputs=True
    )
