"""A classifier's labels, as scikit-learn's converter writes them. A program gives only tensors of numbers."""

import dataclasses

import numpy as np
import onnx_ir
from onnx_ir import DataType, Node, Value
from onnx_ir.convenience import get_const_tensor

from intone.data import label_numbers
from intone.importers.onnx.file import OLDEST_OPSET, reading_onnx
from intone.importers.onnx.model import OnnxModel
from intone.importers.onnx.node import CLASSICAL

_PASSING = ("Identity", "Reshape", "Cast")
_LISTS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")

_Labels = tuple[str, ...]


def with_numbered_labels(source: OnnxModel) -> OnnxModel:
    """A ZipMap at an output gives its table of scores, and a label that is a string gives a number."""
    if CLASSICAL not in source.model.opset_imports:
        return source
    with reading_onnx(source.path):
        model, classes = source.model.clone(), _Labels()
        for output in model.graph.outputs:
            path = _path_to(output)
            labels = _labels(path[-1]) if path else ()
            if labels and classes in ((), labels):  # a model has one list of them
                classes = labels
                _number(model, path, label_numbers(labels))
    return dataclasses.replace(source, model=model, is_file=False, classes=classes) if classes else source


def _path_to(output: Value) -> list[Node]:
    """Back to the node that makes an output as its first, if nothing else reads what lies on the way."""
    path, value = list[Node](), output
    while (node := value.producer()) and value.index() == 0 and len(value.uses()) == (value is not output):
        path.append(node)
        if node.op_type not in _PASSING or not node.inputs[0]:
            return path
        value = node.inputs[0]
    return []


def _labels(node: Node) -> _Labels:
    if node.domain != CLASSICAL:
        return ()
    if node.op_type == "ArrayFeatureExtractor":
        table = get_const_tensor(node.inputs[0]) if node.inputs[0] else None
        is_labels = table is not None and len(table.shape) == 1 and not table.dtype.is_floating_point()
        labels = table.numpy().tolist() if table is not None and is_labels else []
    else:
        labels = next((node.attributes[name].value for name in _LISTS if name in node.attributes), [])
    return tuple(label.decode() if isinstance(label, bytes) else str(label) for label in labels)


def _number(model: onnx_ir.Model, path: list[Node], numbers: list[int]) -> None:
    maker, dtype = path[-1], DataType.INT64
    if maker.op_type == "ZipMap":
        maker.domain, maker.op_type, dtype = "", "Identity", DataType.FLOAT
        maker.attributes.clear()
        model.opset_imports.setdefault("", OLDEST_OPSET)
    elif path[0].outputs[0].dtype != DataType.STRING:
        return
    elif maker.op_type == "ArrayFeatureExtractor":
        table = Value(name=f"{maker.name}/labels", const_value=onnx_ir.tensor(np.array(numbers)))
        model.graph.register_initializer(table)
        maker.replace_input_with(0, table)
    else:
        maker.attributes.pop("classlabels_strings", None)
        name = "classlabels_int64s" if maker.op_type.startswith("Tree") else "classlabels_ints"
        maker.attributes.add(onnx_ir.AttrInt64s(name, numbers))
    for node in path:
        node.outputs[0].type = onnx_ir.TensorType(dtype)
        if node.op_type == "Cast":
            node.attributes.add(onnx_ir.AttrInt64("to", dtype))
