"""Taking the masks out of a softmax's logits.

Models mask by adding or choosing a huge negative number, which no range could hold beside real logits. So
the logits are rebuilt without it, and where it would have been becomes a condition.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.graph.graph import ELEMENTWISE, MASKING, MOVEMENTS, Node, Tensor
from intone.importers.onnx.node import OnnxNode, Operand, constant, operand
from intone.importers.onnx.operators.logic import both

_DEEPEST = 12  # nodes from a mask's constant to its softmax


@dataclass(frozen=True)
class _Masked:
    """Each broadcasts to the tensor that it stands for."""

    rest: Operand | None  # the values where `keep` is 1; None for zeros
    keep: Operand


def unmasked(node: OnnxNode, logits: Operand) -> tuple[Operand, Operand]:
    """The logits without their masks, and 1 where they count."""
    found = _Search(node).split(logits.tensor, 1.0, _DEEPEST, False)
    if found is None:
        return logits, constant(np.ones((1,) * logits.rank, bool))
    keep = found.keep if found.keep.data is None else _compact(found.keep.data)
    return node.expand(found.rest or constant(0.0), logits.shape), node.with_rank(keep, logits.rank)


def _compact(data: channels.Array) -> Operand:
    return constant(channels.compact(data))


class _Search:
    def __init__(self, node: OnnxNode) -> None:
        self._node = node
        self.split = functools.cache(self._split)
        self._is_plain = functools.cache(self._follows_from_inputs)

    def _split(self, tensor: Tensor, gain: float, depth: int, is_term: bool) -> _Masked | None:
        """None if it holds no mask. The logits have the tensor times `gain`, in a sum if `is_term`."""
        if tensor.data is not None:
            # A gain over 1 raises the other logits too, so it turns no bias into a mask.
            keep = tensor.data.astype(np.float64) * np.clip(gain, -1, 1) > -MASKING
            rest = np.where(keep, tensor.data, 0)
            return None if keep.all() else _Masked(constant(rest) if rest.any() else None, _compact(keep))
        own = self._node.producer(tensor) if depth else None
        match own:
            case Node(op="Add" | "Sub"):
                return self._sum(own, gain, depth - 1)
            case Node(op="Mul"):
                return self._product(own, gain, depth - 1, is_term)
            case Node(op="Where"):
                return self._choice(own, gain, depth - 1, is_term)
            case Node(op="Clip") if own.attributes["min"] * gain <= -MASKING < 1e38 < own.attributes["max"]:
                return self.split(own.inputs[0], gain, depth - 1, is_term)
            case Node(op=op) if op in MOVEMENTS:
                found = self.split(own.inputs[0], gain, depth - 1, is_term)
                if found is None or op == "Expand":
                    return found
                return _Masked(found.rest and self._moved(own, found.rest), self._moved(own, found.keep))
        return None

    def _sum(self, own: Node, gain: float, depth: int) -> _Masked | None:
        node, gains = self._node, (gain, gain if own.op == "Add" else -gain)
        parts = [self.split(x, by, depth, True) for x, by in zip(own.inputs, gains, strict=True)]
        if own.op == "Add" and gain == 1:
            pairs = zip(parts, own.inputs, reversed(own.inputs), strict=True)
            parts = [part or self._given(x, other) for part, x, other in pairs]
        if not any(parts):
            return None
        a, b = (part.rest if part else operand(x) for part, x in zip(parts, own.inputs, strict=True))
        rest = (
            a
            if b is None
            else b
            if a is None and own.op == "Add"
            else node.binary(own.op, a or constant(0.0), b)
        )
        return _Masked(rest, functools.reduce(functools.partial(both, node), [x.keep for x in parts if x]))

    def _given(self, tensor: Tensor, other: Tensor) -> _Masked | None:
        """An input that is added to other logits may hold the mask's constant itself."""
        node, source = self._node, tensor
        while own := node.producer(source, *MOVEMENTS):
            source = own.inputs[0]
        if source.data is not None or other.data is not None or node.producer(source):
            return None
        keep = node.elementwise("Less", constant(-MASKING), operand(tensor))
        return _Masked(node.elementwise("Where", keep, operand(tensor), constant(0.0)), keep)

    def _product(self, own: Node, gain: float, depth: int, is_term: bool) -> _Masked | None:
        node, (x, factor) = self._node, own.inputs
        if factor.data is None or channels.compact(factor.data).size > 1 or not factor.data.any():
            return None
        number = float(factor.data.flat[0])
        if is_term and abs(gain * number) >= MASKING and self._is_plain(x):
            # (1 - mask) * -1e4, or (mask - 1) * 1e4
            pair = (operand(x), constant(-math.copysign(0.5, gain * number)))
            return _Masked(None, node.elementwise("Less", *(pair if gain * number < 0 else pair[::-1])))
        found = self.split(x, gain * number, depth, is_term)
        return found and _Masked(found.rest and node.binary("Mul", found.rest, constant(number)), found.keep)

    def _choice(self, own: Node, gain: float, depth: int, is_term: bool) -> _Masked | None:
        node, condition, choices = self._node, operand(own.inputs[0]), own.inputs[1:]
        found = [self.split(x, gain, depth, is_term) for x in choices]
        if not any(found):
            return None
        a, b = (
            part or _Masked(None if x.data is not None and not x.data.any() else operand(x), constant(True))
            for part, x in zip(found, choices, strict=True)
        )
        if b.keep.data is not None and not b.keep.data.any():
            return _Masked(a.rest, both(node, condition, a.keep))
        if a.keep.data is not None and not a.keep.data.any():
            rest = None if self._tests_for_zero(own.inputs[0]) is choices[1] else b.rest
            return _Masked(rest, both(node, node.negated(condition), b.keep))
        rest = node.elementwise("Where", condition, a.rest or constant(0.0), b.rest or constant(0.0))
        return _Masked(rest, node.elementwise("Where", condition, a.keep, b.keep))

    def _tests_for_zero(self, condition: Tensor) -> Tensor | None:
        """The tensor that was cast to give this condition."""
        for _ in range(2):
            test = self._node.producer(condition, "Equal")
            if test is None or test.inputs[1].data is None or test.inputs[1].data.any():
                return None
            condition = test.inputs[0]
        return condition

    def _moved(self, movement: Node, x: Operand) -> Operand:
        node, whole = self._node, self._node.expand(x, movement.inputs[0].shape)
        if movement.op == "Reshape":
            return node.reshape(whole, movement.output.shape)
        others = map(operand, movement.inputs[1:])
        return node.emit(movement.op, [whole, *others], movement.output.shape, **movement.attributes)

    def _follows_from_inputs(self, tensor: Tensor) -> bool:
        """Whether no layer lies before it. Logits at a very low temperature are no mask."""
        own = self._node.producer(tensor)
        if own is None or own.op in ("Equal", "Less"):
            return True
        is_simple = own.op in (*MOVEMENTS, *ELEMENTWISE, "Concat", "Pad") and own.op != "Function"
        return is_simple and all(map(self._is_plain, own.variables))
