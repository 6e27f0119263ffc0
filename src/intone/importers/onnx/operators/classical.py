"""The domain ai.onnx.ml, in which scikit-learn's converter writes scalers, linear models and SVMs."""

import itertools

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.graph.passes.normalization import to_unit_length
from intone.importers.onnx.node import CLASSICAL, OnnxNode, imports
from intone.importers.onnx.operators.functions import raised
from intone.importers.onnx.operators.gathers import gathered

_ML = (CLASSICAL,)
_TRANSFORMS = "The post_transform NONE, LOGISTIC or SOFTMAX."
_LEAST_NORM = 1e-30  # a row of zeros stays zeros


def _rows(node: OnnxNode) -> Operand:
    """The input as [rows, features] of reals."""
    x = node.input(0)
    return node.with_rank(Operand(x.tensor, x.shape), 2)


@imports("Scaler", integers="any", domains=_ML)
def scaler(node: OnnxNode) -> Operand:
    shifted = node.add(node.input(0), constant(np.negative(node.get("offset", [0.0]))))
    return node.multiply(shifted, constant(node.get("scale", [1.0])))


@imports("Normalizer", integers="any", domains=_ML)
def normalizer(node: OnnxNode) -> Operand:
    x, norm = _rows(node), node.get("norm", "MAX")
    if norm == "L1" and (softmax := node.producer(x.tensor, ops.Softmax)) and softmax.op.axis == 1:
        return node.input(0)  # the converter puts one after every logistic regression
    if norm == "L2":
        return node.reshape(to_unit_length(node, x, [1], 0.0, centred=False), node.input(0).shape)
    if norm == "L1":
        divisor = node.clip(node.reduce(ops.ReduceSum, node.emit(ops.Abs(), x), [1]), low=_LEAST_NORM)
    else:
        top = node.reduce(ops.ReduceMax, x, [1])
        divisor = node.where(node.negated(top), constant(1.0), top)
    return node.reshape(node.emit(ops.Div(), x, divisor), node.input(0).shape)


@imports("Imputer", integers="any", domains=_ML, limits="NaN is never an input, so fill it in beforehand.")
def imputer(node: OnnxNode) -> Operand:
    x = node.input(0)
    missing = node.get("replaced_value_int64", 0) if x.is_integer else node.get("replaced_value_float", 0.0)
    if np.isnan(missing):
        return x
    fill = node.get("imputed_value_int64s" if x.is_integer else "imputed_value_floats")
    return node.where(node.emit(ops.Equal(), x, constant(missing)), constant(fill), x)


@imports("Binarizer", integers="any", domains=_ML)
def binarizer(node: OnnxNode) -> Operand:
    return node.emit(ops.Less(), constant(node.get("threshold", 0.0)), node.input(0))


@imports("ArrayFeatureExtractor", domains=_ML, moves=True)
def extractor(node: OnnxNode) -> Operand:
    x, indices = node.operands
    return node.with_rank(_picked(node, x, node.reshape(indices, [dims.size(indices.shape)])), 2)


def _picked(node: OnnxNode, x: Operand, indices: Operand) -> Operand:
    """A list of labels is no table of embeddings, which would count as weights that came quantized."""
    is_list = x.rank == 1 and indices.data is None
    return node.emit(ops.Pick(0), x, indices) if is_list else gathered(node, x, x.rank - 1, indices)


def _affine(node: OnnxNode, x: Operand, weights: Array, bias: Array) -> Operand:
    """The weights have a row for each result."""
    return node.emit(ops.Dense(), x, constant(weights.T), constant(np.broadcast_to(bias, len(weights))))


def _linear(node: OnnxNode) -> Operand:
    x = _rows(node)
    weights = np.reshape(node.get("coefficients"), (-1, *ops.fixed(x.shape[1:])))
    return _affine(node, x, weights, np.array(node.get("intercepts") or 0.0))


def _transformed(node: OnnxNode, scores: Operand) -> Operand:
    match kind := node.get("post_transform", "NONE"):
        case "NONE":
            return scores
        case "LOGISTIC":
            return node.emit(ops.Sigmoid(), scores)
        case "SOFTMAX":
            return node.emit(ops.Softmax(1), scores, constant(np.ones((1, 1), bool)))
    raise UnsupportedError(f"its post_transform {kind} is not supported")


def _label(node: OnnxNode, scores: Operand) -> Operand:
    if (labels := node.get("classlabels_ints")) is None:
        raise UnsupportedError("its labels are strings, and more than an output of the model")
    if len(labels) != scores.shape[1]:
        raise UnsupportedError("it must have a score for each of its labels")
    best = node.reshape(node.emit(ops.TopK(1, True), scores), scores.shape[:1])
    return best if labels == list(range(len(labels))) else _picked(node, constant(labels), best)


@imports("LinearRegressor", integers="any", domains=_ML, limits=_TRANSFORMS)
def linear_regressor(node: OnnxNode) -> Operand:
    return _transformed(node, _linear(node))


@imports("LinearClassifier", integers="any", domains=_ML, limits=f"A score for each label. {_TRANSFORMS}")
def linear_classifier(node: OnnxNode) -> list[Operand]:
    scores = _linear(node)
    return [_label(node, scores), _transformed(node, scores)]


def _decisions(node: OnnxNode, weights: Array) -> Operand:
    """Sums of the kernel with each support vector. The weights have a row for each sum."""
    x, kernel, bias = _rows(node), node.get("kernel_type", "LINEAR"), np.array(node.get("rho"))
    vectors = np.reshape(node.get("support_vectors"), (weights.shape[1], -1))
    gamma, offset, degree = node.get("kernel_params") or (0.0, 0.0, 0.0)
    if kernel == "LINEAR":
        return _affine(node, x, weights @ vectors, bias)
    if kernel == "RBF":
        products = _affine(node, x, 2 * gamma * vectors, -gamma * np.square(vectors).sum(1))
        squares = node.multiply(node.reduce(ops.ReduceSum, node.multiply(x, x), [1]), -gamma)
        similar = node.emit(ops.Exp(), node.clip(node.add(products, squares), high=0.0))
    else:
        products = _affine(node, x, gamma * vectors, np.array(offset))
        similar = raised(node, products, degree) if kernel == "POLY" else node.emit(ops.Tanh(), products)
    return _affine(node, similar, weights, bias)


@imports("SVMRegressor", domains=_ML, limits=f"Support vectors. {_TRANSFORMS}")
def support_vector_regressor(node: OnnxNode) -> Operand:
    if not node.get("n_supports"):
        raise UnsupportedError("it has no support vectors")
    y = _decisions(node, np.array([node.get("coefficients")]))
    if node.get("one_class", 0):
        return node.where(node.emit(ops.Less(), constant(0.0), y), constant(1.0), constant(-1.0))
    return _transformed(node, y)


@imports("SVMClassifier", domains=_ML, limits="Support vectors; no probabilities, and no post_transform.")
def support_vector_classifier(node: OnnxNode) -> list[Operand]:
    """Each pair of classes has a decision, which is a vote for one of the two."""
    counts = node.get("vectors_per_class")
    if not counts or node.get("prob_a") or node.get("post_transform", "NONE") != "NONE":
        raise UnsupportedError("it must have support vectors, and give decisions and no probabilities")
    coefficients = np.reshape(node.get("coefficients"), (len(counts) - 1, sum(counts)))
    owners, pairs = np.repeat(range(len(counts)), counts), list(itertools.combinations(range(len(counts)), 2))
    weights = [coefficients[b - 1] * (owners == a) + coefficients[a] * (owners == b) for a, b in pairs]
    decisions = _decisions(node, np.array(weights))
    firsts, seconds = np.eye(len(counts), dtype=np.int64)[np.transpose(pairs)]
    wins = node.emit(ops.Less(), constant(0.0), decisions)
    votes = node.add(node.emit(ops.MatMul(), wins, constant(firsts - seconds)), constant(seconds.sum(0)))
    scores = node.multiply(decisions, constant([-1.0, 1.0])) if len(counts) == 2 else decisions
    return [_label(node, votes), scores]
