"""Which .tflite files keep TFLite Micro's arithmetic, and what options and samples mean for those."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from intone import data
from intone.core import dims
from intone.core.dtypes import is_real
from intone.core.images import ImagePreparation
from intone.core.progress import track
from intone.core.system import available_cores
from intone.core.tflite import Operator, TfliteModel
from intone.errors import IntoneError, naming, suggestion
from intone.importers.tflite.file import is_tflite, read_tflite
from intone.importers.tflite.node import is_coded
from intone.model import Model
from intone.model.ports import meant
from intone.quantization.options import Options
from intone.quantization.original import source_of
from intone.quantization.reference import Original
from intone.quantization.tflite import compile_tflite
from intone.quantization.verification import Compared
from intone.runtime import Session

log = logging.getLogger(__name__)

_MOST_SAMPLES = 128  # that are measured
_HEEDED = ("mean", "std", "bgr", "resize", "sample_rate", "cut", "lstm_state")
_OF_PORTS = (
    "shapes",
    "inputs",
    "state",
    "pooling",
    "normalize",
    "compute_padding",
    "tail",
    "output_bits",
    "context",
)


def computes_on_codes(original: TfliteModel) -> bool:
    """In float and dynamic-range files, only constants are quantized."""
    return any(map(is_coded, (*original.inputs, *(y for x in original.operators for y in x.outputs))))


def float_operators(original: TfliteModel) -> list[Operator]:
    """Those that read or give floats, other than to convert an input or an output."""
    ports = {*original.inputs, *original.outputs}

    def is_float(operator: Operator) -> bool:
        reals = {x for x in (*operator.inputs, *operator.outputs) if x and is_real(x.dtype)}
        return not reals <= ports if operator.name in ("QUANTIZE", "DEQUANTIZE") else bool(reals)

    return list(filter(is_float, original.operators))


def fully_quantized(path: Path, cut: Sequence[str] = ()) -> TfliteModel | None:
    """The model up to the cut, if it is a .tflite file and computes on codes alone."""
    if not is_tflite(path) or not computes_on_codes(original := read_tflite(path)):
        return None
    body = _up_to(original, cut) if cut else original
    return body if computes_on_codes(body) and not float_operators(body) else None


def _up_to(original: TfliteModel, cut: Sequence[str]) -> TfliteModel:
    """Its outputs are the tensors at the cut, then the model's outputs that do not follow from them."""
    computed = {y.name: y for operator in reversed(original.operators) for y in operator.outputs}
    for name in (name for name in cut if name not in computed):
        raise IntoneError(f'cut: the model computes no tensor "{name}".{suggestion(name, list(computed))}')
    after = {computed[name] for name in cut}
    for operator in original.operators:
        after.update(operator.outputs if after.intersection(operator.inputs) else ())
    outputs = (*(computed[name] for name in cut), *(y for y in original.outputs if y not in after))
    needed, kept = set(outputs), []
    for operator in reversed(original.operators):
        if needed.intersection(operator.outputs):
            needed.update(filter(None, operator.inputs))
            kept.append(operator)
    return dataclasses.replace(original, operators=tuple(reversed(kept)), outputs=outputs)


def warn_if_inexact(path: Path, original: TfliteModel | None) -> None:
    """For a file that is read through ONNX."""
    if original and computes_on_codes(original):
        log.warning(
            "%s is quantized only in part: %s compute in float. Its codes and scales are kept, but results "
            "can differ from TFLite Micro's. For the same bytes, convert it with integer operators alone.",
            path,
            ", ".join(sorted({x.name for x in float_operators(original)} - {"QUANTIZE", "DEQUANTIZE"}))
            or "some steps",
        )


def reference_of(path: Path) -> str | None:
    """What stands in for the original's own runtime, if anything does."""
    if not is_tflite(path):
        return None
    if computes_on_codes(read_tflite(path)):
        return "ONNX Runtime, in float with the file's quantizers; that rounds otherwise than TFLite Micro"
    return "ONNX Runtime, on the file's translation to ONNX"


def import_exactly(
    path: Path, original: TfliteModel, samples: Any, given: Mapping[str, Any]
) -> tuple[Model, list[Compared]]:
    """As for a model in QDQ, no option changes the file's codes, and samples are only measured."""
    options = Options.parse(given)
    chosen = [name for name, value in given.items() if name not in _HEEDED and value is not None]
    if refused := [name for name in chosen if name in _OF_PORTS]:
        raise IntoneError(
            f"{path} is quantized already, and intone keeps its inputs and outputs. Leave out "
            f"{', '.join(refused)}, or give the float model."
        )
    if chosen:
        log.warning("%s is quantized already, so this has no effect: %s", path, ", ".join(chosen))
    model = compile_tflite(path, original, options.lstm_state)
    outputs = tuple(dataclasses.replace(y, is_cut=y.name in options.cut) for y in model.outputs)
    names = data.names_in(samples, None if options.cut else dims.capacity(outputs[0].shape))
    model = Model(model.program, model.inputs, outputs, options.images, names.classes, names.columns)
    model = dataclasses.replace(model, sample_rate=options.sample_rate)
    if samples is not None and len(model.inputs) > len(original.inputs):
        log.warning("the samples are not used, since the model takes its state as inputs.")
    elif samples is not None:
        return model, _measured(model, path, samples)
    return model, []


def _measured(model: Model, path: Path, source: Any) -> list[Compared]:
    slots = [data.Slot(x.name, x.dtype, x.shape, x.batch_axis, meaning=x.meaning) for x in model.inputs]
    items = data.read_items(
        source,
        {x.name: x.shape for x in slots},
        model.images or ImagePreparation(),
        not any(x.is_real or x.meaning for x in model.inputs),
        sample_rate=model.sample_rate,
    )
    samples = list(itertools.islice(data.split(items, slots), _MOST_SAMPLES))
    original, session = (
        Original(model, source_of(model, path), available_cores()),
        Session(model, saturate=True),
    )
    compared = []
    for sample in track(samples, "Checking the program"):
        with naming(sample.name):
            actual = session.run(sample.arrays)
        compared.append(Compared(sample, *(meant(model.outputs, x) for x in (original.run(sample), actual))))
    return compared
