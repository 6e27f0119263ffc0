"""Reading an ONNX file, and folding what its input shapes decide. Protobuf stops here."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes import common
from onnxscript import optimizer

from intone.channels import Array
from intone.errors import IntoneError
from intone.files import PathLike, as_path
from intone.frontend.loops import unroll_loops

OLDEST_OPSET = 7
_MOST_FOLDED_ELEMENTS = 1 << 28

DeclaredShape = tuple[int | str, ...]  # an open dimension is its name, or ""


@dataclass(frozen=True)
class Source:
    """A model as its file has it, with functions inlined and the weights out of its inputs."""

    path: Path
    model: onnx_ir.Model
    files: tuple[Path, ...]  # the model, and its external data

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
        return any(
            re.search("Quant|^QLinear|^QGemm|Integer$|^Trunc$|^MultiThreshold$", op, re.I) for op in operators
        )

    def folded(self, shapes: Mapping[str, tuple[int, ...]]) -> onnx_ir.Model:
        """A copy for these input shapes, with every constant expression and decided `If` folded."""
        # Exporters compute such as log(0) in branches that they then discard.
        with _blaming(self.path, "is malformed"), np.errstate(all="ignore"):
            model = self.model.clone()
            for node in model.graph.all_nodes():
                for value in node.outputs:
                    value.shape = None  # stated for other input shapes, perhaps
            for value in model.graph.inputs:
                value.shape = onnx_ir.Shape(shapes[str(value.name)]) if value.name in shapes else None
            for _ in range(2 + _nesting(model.graph)):  # an inlined branch can decide more
                optimizer.fold_constants(
                    model,
                    onnx_shape_inference=True,
                    input_size_limit=_MOST_FOLDED_ELEMENTS,
                    output_size_limit=_MOST_FOLDED_ELEMENTS,
                    should_fold=lambda node: not node.op_type.startswith(("Random", "Bernoulli", "Dequant")),
                )
                common.RemoveUnusedNodesPass()(model)
                unroll_loops(model)
        return model


def _nesting(graph: onnx_ir.Graph) -> int:
    """How deep its branches lie within one another."""
    inner = (
        x.as_graph()
        for node in graph
        for x in node.attributes.values()
        if x.type == onnx_ir.AttributeType.GRAPH
    )
    return max((1 + _nesting(own) for own in inner), default=0)


def read_source(path: PathLike) -> Source:
    path = as_path(path)
    with _blaming(path, "is not an ONNX model"):
        model = onnx_ir.load(path, "protobuf")
    if not model.graph.outputs:
        raise IntoneError(f"{path} is not an ONNX model: it has no outputs. Export the model to ONNX.")
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        advice = "Export it again with a newer one." if opset < OLDEST_OPSET else "Upgrade the onnx package."
        raise IntoneError(f"{path} has opset {opset}, which intone cannot read. {advice}")
    files = {path, *_external_files(path, model)}
    for node in model.graph.all_nodes():  # QONNX files often leave their domain out
        model.opset_imports.setdefault(node.domain, 1 if node.domain else opset)
    with _blaming(path, "is malformed"):
        onnx_ir.external_data.load_to_model(model)
        for run in (common.RemoveInitializersFromInputsPass, common.InlinePass, common.TopologicalSortPass):
            run()(model)
    for position, node in enumerate(model.graph):
        node.name = node.name or f"{node.op_type}_{position}"
    return Source(path, model, tuple(sorted(files)))


def evaluate(node: onnx_ir.Node, arrays: Sequence[Array | None], opset: int) -> list[Array] | None:
    """A standard node's results, or None where ONNX's reference cannot give them."""
    names = [f"x{i}" if array is not None else "" for i, array in enumerate(arrays)]
    try:
        proto = onnx.helper.make_node(node.op_type, names, [f"y{i}" for i in range(len(node.outputs))])
        proto.attribute.extend(map(onnx_ir.serde.serialize_attribute, node.attributes.values()))
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(proto, {"": opset}).run(None, dict(zip(names, arrays, strict=True)))
        return list(map(np.asarray, results))
    except Exception:  # of any type; the node's reader then says what is wrong
        return None


def _external_files(path: Path, model: onnx_ir.Model) -> Iterator[Path]:
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, onnx_ir.ExternalTensor):
            file = path.parent / value.const_value.location
            if not file.is_file():
                raise IntoneError(
                    f"{path} keeps its weights in {file}, which is missing. Put it beside the model."
                )
            yield file


def _declared(value: onnx_ir.Value) -> DeclaredShape | None:
    if value.shape is None:
        return None
    return tuple((dim if dim > 0 else "") if isinstance(dim, int) else dim.value or "" for dim in value.shape)


@contextmanager
def _blaming(path: Path, problem: str) -> Iterator[None]:
    """The ONNX libraries raise errors of any type for a bad file, and log what they cannot fold."""
    loggers = [logging.getLogger(name) for name in ("onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        yield
    except OSError as error:
        raise IntoneError(f"cannot read {error.filename or path}: {error.strerror or error}.") from None
    except Exception as error:
        cause = str(error.__cause__ or error).strip()[:300]
        raise IntoneError(f"{path} {problem}: {cause}. Export the model to ONNX again.") from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
