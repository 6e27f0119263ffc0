"""Elementwise operators and reductions."""

import functools

from onnx_ir import Value

from intone.importers.tflite.node import CLIPS, TfliteNode, is_coded, require, translates, working_type

_SAME = {
    **{name.upper(): name for name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log")},
    **{name.upper(): name for name in ("Sin", "Cos", "Tanh", "Elu", "Add", "Sub", "Mul", "Div", "Pow")},
    **{name.upper(): name for name in ("Less", "Greater", "Equal")},
    "LOGISTIC": "Sigmoid",
    "HARD_SWISH": "HardSwish",
    "LOG_SOFTMAX": "LogSoftmax",
    "PRELU": "PRelu",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "LESS_EQUAL": "LessOrEqual",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "LOGICAL_NOT": "Not",
    "SELECT_V2": "Where",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
}


@translates(*_SAME)
def same(node: TfliteNode) -> Value:
    return node.activated(node.emit(_SAME[node.operator.name], *node.inputs))


@translates("RELU", *CLIPS)
def clip(node: TfliteNode) -> Value:
    return node.activated(node.input(0), node.operator.name)


@translates("QUANTIZE", "DEQUANTIZE")
def convert(node: TfliteNode) -> Value:
    """Reading and writing do the work."""
    if node.tensor(0).data is not None and not is_coded(y := node.operator.outputs[0]):
        node.graph.aliases[y] = node.tensor(0)
    return node.input(0)


@translates("CAST", limits="Not of quantized tensors.")
def cast(node: TfliteNode) -> Value:
    y = node.operator.outputs[0]
    require(not is_coded(node.tensor(0)) and not is_coded(y), "it casts a quantized tensor")
    return node.cast(node.input(0), working_type(y))


@translates("LEAKY_RELU")
def leaky_relu(node: TfliteNode) -> Value:
    return node.emit("LeakyRelu", node.input(0), alpha=float(node.option("alpha")))


@translates("GELU")
def gelu(node: TfliteNode) -> Value:
    return node.emit("Gelu", node.input(0), approximate="tanh" if node.option("approximate", 0) else "none")


@translates("RSQRT")
def rsqrt(node: TfliteNode) -> Value:
    return node.emit("Reciprocal", node.emit("Sqrt", node.input(0)))


@translates("SQUARE", "SQUARED_DIFFERENCE")
def square(node: TfliteNode) -> Value:
    x = node.input(0) if node.operator.name == "SQUARE" else node.emit("Sub", *node.inputs)
    return node.emit("Mul", x, x)


@translates("ADD_N")
def add_all(node: TfliteNode) -> Value:
    return functools.reduce(functools.partial(node.emit, "Add"), node.inputs)


@translates("FLOOR_DIV", "FLOOR_MOD")
def floored(node: TfliteNode) -> Value:
    (a, b), is_quotient = node.inputs, node.operator.name == "FLOOR_DIV"
    if working_type(node.tensor(0)) == "float32":
        quotient = node.emit("Floor", node.emit("Div", a, b))
        return quotient if is_quotient else node.emit("Sub", a, node.emit("Mul", quotient, b))
    rest = node.emit("Mod", a, b)
    return node.emit("Div", node.emit("Sub", a, rest), b) if is_quotient else rest


@translates("NOT_EQUAL")
def unequal(node: TfliteNode) -> Value:
    return node.emit("Not", node.emit("Equal", *node.inputs))


@translates("SELECT")
def select(node: TfliteNode) -> Value:
    """A list of conditions picks along the first axis."""
    condition, a, b = node.inputs
    if node.rank(0) == 1 < node.rank(1):
        condition = node.emit("Unsqueeze", condition, range(1, node.rank(1)))
    return node.emit("Where", condition, a, b)


@translates("SOFTMAX")
def softmax(node: TfliteNode) -> Value:
    x, beta = node.input(0), float(node.option("beta"))
    return node.emit("Softmax", x if beta == 1 else node.emit("Mul", x, beta))


@translates("L2_NORMALIZATION")
def normalize(node: TfliteNode) -> Value:
    return node.activated(node.emit("LpNormalization", node.input(0)))


@translates(*_REDUCTIONS, limits="Constant axes.")
def reduce(node: TfliteNode) -> Value:
    axes = sorted({axis + node.rank() * (axis < 0) for axis in node.integers(1, "axes")})
    keep = int(node.option("keep_dims", 0))
    return node.emit(
        _REDUCTIONS[node.operator.name], node.input(0), axes, keepdims=keep, noop_with_empty_axes=1
    )


@translates("ARG_MAX", "ARG_MIN", limits="A constant axis.")
def arg(node: TfliteNode) -> Value:
    (axis,), kind = node.integers(1, "axis"), "ArgMax" if node.operator.name == "ARG_MAX" else "ArgMin"
    return node.emit(kind, node.input(0), axis=axis, keepdims=0)


@translates("TOPK_V2", limits="A constant k.")
def top_k(node: TfliteNode) -> list[Value]:
    return node.emit_all("TopK", 2, node.input(0), node.integers(1, "k"))


@translates("CUMSUM", limits="A constant axis.")
def running_sum(node: TfliteNode) -> Value:
    (axis,), flags = node.integers(1, "axis"), {x: int(node.option(x, 0)) for x in ("exclusive", "reverse")}
    return node.emit("CumSum", node.input(0), axis, **flags)
