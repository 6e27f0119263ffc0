"""Reading an ONNX file and its external data, of which nothing is trusted."""

import functools
import logging
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import onnx
import onnx_ir
from onnx_ir.passes import common

from intone.core import system
from intone.core.authorship import is_model
from intone.core.files import reading
from intone.errors import IntoneError
from intone.importers.links import belongs
from intone.importers.onnx import limits

OLDEST_OPSET = 7
_INITIALIZERS_APART = 4  # from this version of the format on, they need not be inputs too

_TF2ONNX = "pip install tensorflow tf2onnx, then: python -m tf2onnx.convert {flag} {source} --output {target}"
_KERAS = (
    "a Keras model",
    "pip install keras tensorflow tf2onnx, then in Python: model = keras.saving.load_model({source_string}); "
    "model(example_input); model.export({target_string}, format='onnx')",
)
_PYTORCH = (
    "a PyTorch checkpoint, which is a pickle and is never loaded",
    "load it in PyTorch, then: torch.onnx.export(model.eval(), (example_input,), {target_string})",
)
_TORCHSCRIPT = (
    "a TorchScript file",
    "run in Python: torch.onnx.export(torch.jit.load({source_string}).eval(), (example_input,), "
    "{target_string}, dynamo=False)",
)
_OTHER_FORMATS = {
    ".pb": ("a TensorFlow graph", _TF2ONNX.replace("{flag}", "--inputs IN:0 --outputs OUT:0 --graphdef")),
    ".pt2": (
        "an exported PyTorch program",
        "run in Python: torch.onnx.export(torch.export.load({source_string}), f={target_string})",
    ),
    **dict.fromkeys((".keras", ".h5", ".hdf5"), _KERAS),
    **dict.fromkeys((".pt", ".pth", ".ckpt"), _PYTORCH),
}
_SAVED_MODEL = "a TensorFlow SavedModel", _TF2ONNX.replace("{flag}", "--saved-model")
_LFS_POINTER = b"version https://git-lfs"

Tensor = onnx_ir.TensorProtocol

logging.getLogger("onnx_ir").setLevel(logging.CRITICAL)  # it logs what it cannot infer


def read_onnx(path: Path) -> tuple[onnx_ir.Model, set[Path]]:
    """The model, with functions inlined and the weights out of its inputs, and its other files."""
    model, files = _opened(path)
    with reading_onnx(path):
        onnx_ir.external_data.load_to_model(model)
    for position, node in enumerate(model.graph):
        node.name = node.name or f"{node.op_type}_{position}"
    return model, files


def _opened(path: Path) -> tuple[onnx_ir.Model, set[Path]]:
    """Without reading its external data."""
    try:
        proto = _parsed(path)
    except IntoneError:
        with suppress(OSError):  # of a name that is too long, say, which the first error has told
            _refuse_other_formats(path)
        raise
    with reading_onnx(path):
        limits.check_structure(proto)
        model = onnx_ir.from_proto(proto)
        model.ir_version = max(model.ir_version, _INITIALIZERS_APART)
        _complete_opsets(path, model)
        for run in (common.RemoveInitializersFromInputsPass, common.InlinePass, common.TopologicalSortPass):
            run()(model)
        tensors = list(_replaced_constants(model, functools.partial(_located, path)))
        limits.check_constants(tensors)
    return model, {Path(x.path) for x in tensors if isinstance(x, onnx_ir.ExternalTensor)}


def files_of(path: Path | None) -> Iterator[Path]:
    """The model and its external data, to keep them from being overwritten."""
    if path:
        yield path
        with suppress(IntoneError, OSError):  # the command's own reading explains them
            yield from _opened(path)[1] if path.is_file() else ()  # a pipe can be read only once


def _parsed(path: Path) -> onnx.ModelProto:
    with reading_onnx(path, "is not an ONNX model"):
        limits.check_file_size(path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(None if path.is_file() else limits.MOST_FILE_BYTES)  # a device may never end
        if data.startswith(_LFS_POINTER):
            raise IntoneError(f"{path} only points to a model in Git LFS. Fetch it with: git lfs pull")
        try:
            proto = onnx.load_model_from_string(data)
        except Exception:  # protobuf's own
            if path.suffix.lower() == ".onnx":
                raise
            proto = onnx.ModelProto()  # a file of another kind is not a damaged one
    if not proto.graph.output:
        raise IntoneError(f"{path} is not an ONNX model. Export the model to ONNX, and give that file.")
    for opset in (x for holder in (proto, *proto.functions) for x in holder.opset_import):
        if opset.domain == "ai.onnx":  # onnx-ir renames it in nodes alone
            opset.domain = ""
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        if any(kind.HasField("map_type") for kind in (value.type, value.type.sequence_type.elem_type)):
            value.ClearField("type")  # onnx-ir has none for a map, such as scikit-learn's probabilities
    return proto


def _refuse_other_formats(path: Path) -> None:
    folder = path.parent if path.name == "saved_model.pb" else path
    if (folder / "saved_model.pb").is_file():
        source, (kind, recipe) = folder, _SAVED_MODEL
    elif not path.is_file():
        return
    elif _is_torchscript(path):
        source, (kind, recipe) = path, _TORCHSCRIPT
    elif path.suffix.lower() in _OTHER_FORMATS:
        source, (kind, recipe) = path, _OTHER_FORMATS[path.suffix.lower()]
    elif is_model(path):
        raise IntoneError(
            f"{path} is not an ONNX model but one that intone made. Give the original."
        ) from None
    else:
        return
    names = {"source": str(source), "target": str(source.parent / f"{source.stem or 'model'}.onnx")}
    quoted = {key: system.quoted(name) for key, name in names.items()}
    command = recipe.format(**quoted, **{f"{key}_string": repr(name) for key, name in names.items()})
    raise IntoneError(f"{path} is not an ONNX model but {kind}. To convert it, {command}") from None


def _is_torchscript(path: Path) -> bool:
    """Its suffix is that of a checkpoint."""
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
    return False


def _complete_opsets(path: Path, model: onnx_ir.Model) -> None:
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        advice = "Export it again with a newer one." if opset < OLDEST_OPSET else "Upgrade the onnx package."
        raise IntoneError(f"{path} has opset {opset}, which intone cannot read. {advice}")
    for node in model.graph.all_nodes():  # QONNX files often leave their domain out
        model.opset_imports.setdefault(node.domain, 1 if node.domain else opset)


def _replaced_constants(model: onnx_ir.Model, replace: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = tensor = replace(value.const_value)
                yield tensor
        for node in graph:
            for attribute in [x for x in node.attributes.values() if not x.is_ref()]:
                if attribute.type == onnx_ir.AttributeType.TENSOR:
                    node.attributes.add(
                        onnx_ir.AttrTensor(attribute.name, tensor := replace(attribute.as_tensor()))
                    )
                    yield tensor
                elif attribute.type == onnx_ir.AttributeType.TENSORS:
                    tensors = list(map(replace, attribute.as_tensors()))
                    node.attributes.add(onnx_ir.AttrTensors(attribute.name, tensors))
                    yield from tensors


def _located(path: Path, tensor: Tensor) -> Tensor:
    """With the real file of its external data, which onnx-ir would not follow a link to."""
    if not isinstance(tensor, onnx_ir.ExternalTensor):
        return tensor
    file = path.parent / tensor.location
    name = Path(os.path.normpath(tensor.location))
    # The name comes first: to resolve one on Windows can mean a call to the server that it names.
    if name.anchor or ".." in name.parts or not belongs(real := file.resolve(), path.parent.resolve()):
        raise IntoneError(
            f"{path} keeps its weights in {tensor.location}, which lies or links outside the model's folder "
            "and is not read. Copy the model and its weights into one folder."
        )
    if not file.is_file():
        raise IntoneError(f"{path} keeps its weights in {file}, which is missing. Put it beside the model.")
    if real.stat().st_nlink > 1:
        raise IntoneError(
            f"{path} keeps its weights in {file}, which is a hard link and is not read. Copy the file."
        )
    if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise IntoneError(f'{file} ends before the weights "{tensor.name}" of {path} do. Copy it again.')
    place = real.name, tensor.offset, tensor.length, tensor.dtype
    return onnx_ir.ExternalTensor(*place, shape=tensor.shape, name=tensor.name, base_dir=real.parent)


def reading_onnx(path: Path, problem: str = "is malformed") -> AbstractContextManager[None]:
    """The ONNX libraries raise errors of any type for a bad file."""

    def explain(error: Exception) -> Exception:
        cause = error.__cause__ or error
        if isinstance(cause, limits.LimitError):
            return cause.of(path)
        if isinstance(error, IntoneError):
            return error
        return IntoneError(f"{path} {problem}: {str(cause).strip()[:300]}. Export the model to ONNX again.")

    return reading(path, (Exception,), explain)
