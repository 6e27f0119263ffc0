"""Writing an ONNX graph node by node, with shapes that may have open dimensions."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from intone.core import dims
from intone.core.dims import Dim, Shape, Symbol
from intone.core.files import replacing
from intone.errors import IntoneError
from intone.export.written import Figures
from intone.ir.value import fingerprint

_OPSET, _IR_VERSION = 21, 10
_MOST_BYTES = 2_100_000_000  # of a protobuf message, less room for its framing
_FUNCTIONS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "//": "Div",
    "min": "Min",
    "max": "Max",
    "<": "Less",
    "==": "Equal",
}
_BEFORE_THE_START = np.iinfo(np.int64).min


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def described(name: str, dtype: DTypeLike, shape: Shape) -> onnx.ValueInfoProto:
    sizes = [dim if isinstance(dim, int) else x.name if (x := dims.length_of(dim)) else None for dim in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


class Writer:
    """Tensors are known by their names. Equal nodes and equal constants are written once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.label = ""  # of the original node, for the names of the next ones
        self._constants: list[onnx.TensorProto] = []
        self._known: dict[Hashable, str] = {}
        self._axes: dict[str, tuple[str, int]] = {}  # where each open dimension shows
        reserved = set(reserved)
        self._names = (name for i in itertools.count() if (name := f"t{i}") not in reserved)

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self.inputs.append(described(name, dtype, shape))
        for axis, dim in enumerate(shape):
            if symbol := dims.length_of(dim):
                self._axes.setdefault(symbol.name, (name, axis))
        return name

    def output(self, name: str, x: str, dtype: DTypeLike, shape: Shape) -> None:
        if any(
            declared.name == name for declared in self.inputs
        ):  # an output that is an input has its own codes
            name = f"{name}.{self.fresh()}"
        self.nodes.append(helper.make_node("Identity", [x], [name], self.fresh()))
        self.outputs.append(described(name, dtype, shape))

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        key = (op, inputs, repr(attributes))
        if key not in self._known:
            name = self._known[key] = self.fresh()
            self.nodes.append(helper.make_node(op, inputs, [name], f"{self.label}/{name}", **attributes))
        return self._known[key]

    def results(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """A node with several results."""
        names = [self.fresh() for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, names, f"{self.label}/{names[0]}", **attributes))
        return names

    def fresh(self) -> str:
        return next(self._names)

    def body(
        self, inputs: Mapping[str, DTypeLike], build: Callable[[], Iterable[tuple[str, DTypeLike]]]
    ) -> onnx.GraphProto:
        """A graph within this one, of the nodes that `build` writes. That returns its typed results."""
        outer, known = self.nodes, dict(self._known)
        self.nodes = []
        outputs = [(self.results("Identity", 1, name)[0], dtype) for name, dtype in build()]
        inner, self.nodes, self._known = self.nodes, outer, known
        first, last = (
            [helper.make_tensor_value_info(name, element_type(dtype), None) for name, dtype in side]
            for side in (inputs.items(), outputs)
        )
        return helper.make_graph(inner, self.fresh(), first, last)

    def constant(self, data: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        array = np.asarray(data).astype(dtype, copy=False)
        key = fingerprint(array)
        if key not in self._known:
            self._known[key] = self.fresh()
            self._constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.node("Cast", x, to=element_type(dtype))

    def sizes(self, shape: Shape) -> str:
        """Dimensions, as a vector."""
        if dims.is_fixed(shape):
            return self.constant(dims.fixed(shape))
        return self.node("Concat", *map(self._size, shape), axis=0)

    def _size(self, dim: Dim) -> str:
        def leaf(part: int | Symbol) -> str:
            if isinstance(part, int):
                return self.constant([part])
            name, axis = self._axes[part.name]
            return self.node("Shape", name, start=axis, end=axis + 1)

        def apply(function: str, a: str, b: str) -> str:
            result = self.node(_FUNCTIONS[function], a, b)
            return self.cast(result, np.int64) if function in ("<", "==") else result

        return dims.fold(dim, leaf, apply)

    def slice(self, x: str, starts: Shape, sizes: Shape, strides: Sequence[int]) -> str:
        """Starts are not negative. To ONNX an end of -1 is the last element, so it is spelled otherwise."""
        ends = tuple(
            (size - 1) * stride + start + (1 if stride > 0 else -1)
            for start, size, stride in zip(starts, sizes, strides, strict=True)
        )
        stops = self.sizes(tuple(_BEFORE_THE_START if end == -1 else end for end in ends))
        if any(not isinstance(end, int) and dims.least(end) < 0 for end in ends):
            is_before = self.node("Less", stops, self.constant(0))
            stops = self.node("Where", is_before, self.constant(_BEFORE_THE_START), stops)
        axes = self.constant(range(len(sizes)))
        return self.node("Slice", x, self.sizes(starts), stops, axes, self.constant(strides))

    def save(self, path: Path, description: str, metadata: Mapping[str, str], figures: Figures) -> None:
        for node in self.nodes:
            if noted := figures.get(node.name.rpartition("/")[0]):
                helper.set_metadata_props(node, {f"intone.{key}": text for key, text in noted.items()})
        size = sum(x.ByteSize() for x in self._constants) + sum(x.ByteSize() for x in self.nodes)
        if size > _MOST_BYTES:
            raise IntoneError(f"cannot write {path}: an ONNX file holds up to 2 GB. Export to C instead.")
        graph = helper.make_graph(self.nodes, "intone", self.inputs, self.outputs, self._constants)
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="intone",
            doc_string=description,
        )
        helper.set_model_props(model, dict(metadata))
        with replacing(path) as file:
            file.write(model.SerializeToString())
