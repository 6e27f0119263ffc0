"""Functions of one number, and the elementwise operators that need no decomposing."""

import dataclasses
import inspect

import numpy as np
import onnx

from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import IMPORTERS, OnnxNode, imports

_MOST_POWER = 4  # of those that an even table holds
_SATURATES = "Saturates at 64 times the largest result in the samples."
_ROOT = "A negative input counts as 0, and Log of 0 is that of half a code."


@imports("Exp", "Sinh", "Cosh", limits=_SATURATES)
@imports("Log", limits=_ROOT)
def namesake(node: OnnxNode) -> Operand:
    """The float operator of the same name, whose fields are the node's attributes."""
    kind = getattr(ops, node.op_type)
    names = {field.name for field in dataclasses.fields(kind)} & node.source.attributes.keys()
    return node.emit(kind(**{name: node.get(name) for name in names}), *node.operands)


def import_namesakes() -> None:
    """Each elementwise operator that has one of ONNX's names, and no importer yet."""
    for name, kind in inspect.getmembers(ops, inspect.isclass):
        if issubclass(kind, ops.Elementwise) and onnx.defs.has(name) and ("", name) not in IMPORTERS:
            imports(name)(namesake)


@imports("Sqrt", limits=_ROOT)
def root(node: OnnxNode) -> Operand:
    return node.emit(ops.Power(0.5), node.input(0))


@imports("Abs", integers="wide")
def absolute(node: OnnxNode) -> Operand:
    return magnitude(node, node.input(0))


def magnitude(node: OnnxNode, x: Operand) -> Operand:
    return node.emit(ops.Max(), x, node.multiply(x, -1)) if x.is_integer else node.emit(ops.Abs(), x)


@imports("Swish")
def swish(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.multiply(x, node.emit(ops.Sigmoid(), node.multiply(x, node.get("alpha", 1.0))))


@imports("SwiGLU", "GeGLU")
def gated(node: OnnxNode) -> Operand:
    gate, x = node.operands
    return node.multiply(node.decompose("Swish" if node.op_type == "SwiGLU" else "Gelu", gate), x)


@imports("Tan")
def tangent(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.emit(ops.Div(), node.emit(ops.Sin(), x), node.emit(ops.Cos(), x))


@imports("Asin", "Acos")
def arc(node: OnnxNode) -> Operand:
    """By half the angle. The slope has no bound at the ends, which a root's table follows."""
    x = node.input(0)
    cosine = _root_of_product(node, node.subtract(constant(1.0), x), node.add(x, 1.0))
    half = node.emit(ops.Atan(), node.emit(ops.Div(), x, node.add(cosine, 1.0)))
    return (
        node.multiply(half, 2.0) if node.op_type == "Asin" else node.add(node.multiply(half, -2.0), np.pi / 2)
    )


@imports("Acosh")
def inverse_cosh(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.emit(ops.Log(), node.add(x, _root_of_product(node, node.add(x, -1.0), node.add(x, 1.0))))


def _root_of_product(node: OnnxNode, a: Operand, b: Operand) -> Operand:
    return node.emit(ops.Power(0.5), node.clip(node.multiply(a, b), low=0.0))


@imports("Atanh")
def inverse_tanh(node: OnnxNode) -> Operand:
    rising, falling = (node.add(node.multiply(node.input(0), sign), 1.0) for sign in (1.0, -1.0))
    return node.multiply(node.subtract(node.emit(ops.Log(), rising), node.emit(ops.Log(), falling)), 0.5)


@imports("Expm1", limits=_SATURATES)
def exp_less_one(node: OnnxNode) -> Operand:
    """One table, in a form that keeps its digits near zero."""
    x = node.input(0)
    return node.multiply(node.emit(ops.Tanh(), node.multiply(x, 0.5)), node.add(node.emit(ops.Exp(), x), 1.0))


@imports("PRelu")
def parametric_relu(node: OnnxNode) -> Operand:
    x, slope = node.operands
    if slope.number is not None:
        return node.emit(ops.LeakyRelu(slope.number), x)
    return node.add(node.clip(x, low=0.0), node.multiply(node.clip(x, high=0.0), slope))


@imports("ThresholdedRelu")
def thresholded_relu(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.where(node.emit(ops.Less(), constant(node.get("alpha", 1.0)), x), x, constant(0.0))


@imports(
    "Pow",
    integers="wide",
    limits="A negative base needs one constant exponent. Integers take the exponents 1 to 4.",
)
def power(node: OnnxNode) -> Operand:
    x, exponent = node.operands
    if x.is_integer and exponent.number not in range(1, _MOST_POWER + 1):
        raise UnsupportedError(f"on integers, its exponent must be one whole number from 1 to {_MOST_POWER}")
    if exponent.number is not None:
        return raised(node, node.expand(x, exponent.shape), exponent.number)
    if x.data is not None and x.data.min() <= 0:
        raise UnsupportedError("its base must be positive, since its exponent is not constant")
    is_zero = node.negated(x)
    logarithm = node.emit(ops.Log(), node.where(is_zero, constant(1.0), x))
    return node.where(
        is_zero, node.negated(exponent), node.emit(ops.Exp(), node.multiply(logarithm, exponent))
    )


def raised(node: OnnxNode, x: Operand, exponent: float) -> Operand:
    if exponent == 0:
        return node.expand(constant(np.float32(1)), x.shape)
    if x.is_integer:
        return x if exponent == 1 else node.multiply(raised(node, x, exponent - 1), x)
    if exponent == -0.5:  # as a normalisation has it
        return node.emit(ops.Div(), constant(1.0), node.emit(ops.Power(0.5), x))
    return node.emit(
        ops.WholePower(int(exponent)) if exponent in range(1, _MOST_POWER + 1) else ops.Power(exponent), x
    )
