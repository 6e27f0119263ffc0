"""A model as its file has it."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
from onnx_ir.passes import common

from intone.core.files import PathLike, as_path
from intone.core.tflite import TfliteModel
from intone.errors import IntoneError
from intone.importers.onnx import limits
from intone.importers.onnx.dynamic_quantization import without_dynamic_quantization
from intone.importers.onnx.file import read_onnx, reading_onnx
from intone.importers.onnx.half_floats import Float32Session, half_floats, in_float32
from intone.importers.onnx.qonnx_to_onnx import has_qonnx, in_standard_operators
from intone.importers.onnx.runtime import float_session
from intone.importers.tflite.file import is_tflite, read_tflite
from intone.importers.tflite.translate import as_onnx

DeclaredShape = tuple[int | str, ...]  # an open dimension is its name, or ""
_QUANTIZED = "Quant|^Q(Linear|Gemm|Attention|Embed)|Integer|NBits$|Bnb4$|^Trunc$|^MultiThreshold$"


@dataclass(frozen=True)
class OnnxModel:
    """With functions inlined and the weights out of its inputs."""

    path: Path
    model: onnx_ir.Model
    files: tuple[Path, ...]  # the model, and its external data
    is_file: bool = True  # not a part of the file's model, nor a copy on another machine
    classes: tuple[str, ...] = ()  # a classifier's labels, in the order of its scores
    tflite: TfliteModel | None = None  # what it was translated from

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.path, self.serialized())

    def serialized(self) -> bytes:
        if self._is_huge:
            raise IntoneError(
                f"{self.path} has over 2 GiB of weights, too many to cut or to send to workers."
            )
        return bytes(onnx_ir.to_proto(self.model).SerializeToString())

    def standard(self) -> onnx.ModelProto:
        """With QONNX's operators in ONNX's own."""
        model = onnx.load_model_from_string(self.serialized())
        return in_standard_operators(model) if has_qonnx(model) else model

    def session(self, threads: int, fuses: bool = False) -> Any:
        """In ONNX Runtime, from what was checked here. Int8 kernels run only if it `fuses`."""
        types = half_floats(self.model)
        if onnx_ir.DataType.BFLOAT16 not in types:  # which it cannot take from NumPy
            try:
                return self._session(threads, fuses)
            except IntoneError:  # it lacks float16 kernels for some operators
                if not types:
                    raise
        wide = dataclasses.replace(self, model=in_float32(self.model), is_file=False)
        return Float32Session(wide._session(threads, fuses))

    def _session(self, threads: int, fuses: bool) -> Any:
        if self.is_quantized:
            return float_session(self.standard().SerializeToString(), str(self.path), threads, fuses)
        model = self.path if self.is_file and self._is_huge else self.serialized()
        return float_session(model, str(self.path), threads)

    @cached_property
    def weight_only(self) -> "OnnxModel":
        """With its activations in float wherever it quantizes them dynamically."""
        with reading_onnx(self.path):
            model = without_dynamic_quantization(self.model)
        return self if model is self.model else dataclasses.replace(self, model=model, is_file=False)

    def digest(self) -> str:
        """A hash of its operators and constants, however the file stores them."""
        digest, nodes = hashlib.sha256(), list(self.model.graph.all_nodes())
        digest.update(" ".join(node.op_type for node in nodes).encode())
        for value in dict.fromkeys(x for node in nodes for x in node.inputs if x):
            if (
                data := onnx_ir.convenience.get_const_tensor(value)
            ) is not None and data.dtype != onnx_ir.DataType.STRING:
                digest.update(data.tobytes())
        return digest.hexdigest()

    @property
    def has_softmax(self) -> bool:
        return any(node.op_type.endswith(("Softmax", "Attention")) for node in self.model.graph.all_nodes())

    @property
    def _is_huge(self) -> bool:
        weights = (value.const_value for value in self.model.graph.initializers.values())
        return sum(x.nbytes for x in weights if x is not None) > limits.MOST_FILE_BYTES

    @property
    def outputs(self) -> list[str]:
        return [str(value.name) for value in self.model.graph.outputs]

    @property
    def shapes(self) -> dict[str, DeclaredShape | None]:
        """Of each input; None where the file does not even give a rank."""
        return {str(value.name): _declared(value) for value in self.model.graph.inputs}

    @property
    def takes_integers(self) -> bool:
        return all(value.dtype is not None and value.dtype.is_integer() for value in self.model.graph.inputs)

    @property
    def is_quantized(self) -> bool:
        operators = (node.op_type for node in self.model.graph.all_nodes())
        return any(re.search(_QUANTIZED, op, re.I) for op in operators)

    def fixed_batch(self, axes: Mapping[str, int | None]) -> int | None:
        """The number of samples that the file insists on, given the batch axes of its inputs."""
        sizes = (
            shape[axis] for name, shape in self.shapes.items() if shape and (axis := axes[name]) is not None
        )
        return next((size for size in sizes if isinstance(size, int)), None)


def read_model(path: PathLike) -> OnnxModel:
    """An ONNX file, or a .tflite file in ONNX's operators."""
    tflite = read_tflite(path) if is_tflite(path := as_path(path)) else None
    model, others = (as_onnx(path, tflite), set[Path]()) if tflite else read_onnx(path)
    with reading_onnx(path):
        common.RemoveUnusedNodesPass()(model)
    return OnnxModel(
        path,
        model,
        tuple(sorted({path, *others}, key=lambda file: file.parts)),
        is_file=not tflite,
        tflite=tflite,
    )


def _restored(path: Path, data: bytes) -> OnnxModel:
    return OnnxModel(path, onnx_ir.from_proto(onnx.load_model_from_string(data)), (), is_file=False)


def _declared(value: onnx_ir.Value) -> DeclaredShape | None:
    if value.shape is None:
        return None
    return tuple((dim if dim > 0 else "") if isinstance(dim, int) else dim.value or "" for dim in value.shape)
