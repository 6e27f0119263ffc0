"""What ONNX's own libraries can say of one node: the types of its results, and their values on constants."""

import contextlib

import onnx
import onnx_ir
from onnx import helper, numpy_helper

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.builder import Operand
from intone.importers.onnx.node import OnnxNode
from intone.importers.onnx.runtime import float_session

_MOST_SHAPE_ELEMENTS = 64  # a constant that decides a shape is no longer
_IR_VERSION = 10

Inferred = tuple[onnx_ir.DataType | None, Shape | None]


def _proto(node: OnnxNode) -> onnx.NodeProto:
    inputs = [f"x{i}" if x else "" for i, x in enumerate(node.inputs)]
    outputs = [f"y{i}" if y.name else "" for i, y in enumerate(node.source.outputs)]
    proto = helper.make_node(node.op_type, inputs, outputs, domain=node.source.domain)
    proto.attribute.extend(map(onnx_ir.serde.serialize_attribute, node.source.attributes.values()))
    return proto


def _operands(node: OnnxNode) -> dict[str, tuple[Operand, onnx_ir.DataType]]:
    pairs = enumerate(zip(node.inputs, node.dtypes, strict=True))
    return {f"x{i}": (x, dtype) for i, (x, dtype) in pairs if isinstance(x, Operand) and dtype}


def _array(x: Operand, dtype: onnx_ir.DataType) -> Array:
    assert x.data is not None
    return x.data.astype(dtype.numpy(), copy=False)


def inferred(node: OnnxNode) -> list[Inferred]:
    """Each result's type and shape, as far as they are known."""
    operands, results = _operands(node), {}
    named = {str(dim): dim for x, _ in operands.values() for dim in x.shape}
    with contextlib.suppress(Exception):  # of any type; the node's importer then says what is wrong
        types, small = {}, {}
        for name, (x, dtype) in operands.items():
            types[name] = helper.make_tensor_type_proto(
                dtype, [n if isinstance(n, int) else str(n) for n in x.shape]
            )
            if x.data is not None and dims.is_fixed(x.shape) and x.data.size <= _MOST_SHAPE_ELEMENTS:
                small[name] = numpy_helper.from_array(_array(x, dtype))
        schema = onnx.defs.get_schema(node.op_type, node.opset, node.source.domain)
        results = onnx.shape_inference.infer_node_outputs(schema, _proto(node), types, small)

    def described(kind: onnx.TypeProto) -> Inferred:
        tensor = kind.tensor_type
        sizes: list[Dim] = [
            n.dim_value if n.HasField("dim_value") else named.get(n.dim_param, -1) for n in tensor.shape.dim
        ]
        is_known = tensor.HasField("shape") and all(dims.least(n) >= 0 for n in sizes)
        return onnx_ir.DataType(tensor.elem_type) or None, tuple(sizes) if is_known else None

    return [described(results.get(f"y{i}", onnx.TypeProto())) for i in range(len(node.source.outputs))]


def evaluated(node: OnnxNode) -> list[Array] | None:
    """Its results if all its inputs are constants, by the runtime that users know it from."""
    operands = _operands(node)
    is_constant = all(x.data is not None and dims.is_fixed(x.shape) for x, _ in operands.values())
    if not is_constant or len(operands) < len([x for x in node.inputs if x is not None]):
        return None
    if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        return None
    proto = _proto(node)
    inputs = [helper.make_tensor_value_info(name, dtype, None) for name, (_, dtype) in operands.items()]
    graph = helper.make_graph(
        [proto], "node", inputs, [onnx.ValueInfoProto(name=y) for y in proto.output if y]
    )
    opsets = [helper.make_opsetid(node.source.domain, 1)] if node.source.domain else []
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", node.opset), *opsets], ir_version=_IR_VERSION
    )
    try:
        session = float_session(model.SerializeToString(), node.name, threads=1, optimize=False)
        results = session.run(None, {name: _array(*pair) for name, pair in operands.items()})
        return results if all(y.dtype.kind in "biuf" for y in results) else None
    except Exception:  # of any type; its importer may still know how
        return None
