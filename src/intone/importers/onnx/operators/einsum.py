"""Einsum, as products of two at a time."""

import collections
import re
import string
from collections.abc import Sequence

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Operand
from intone.importers.onnx.node import OnnxNode, imports
from intone.importers.onnx.operators.logic import triangle

_Term = tuple[Operand, str]  # a letter for each axis


@imports("Einsum", integers="wide")
def einsum(node: OnnxNode) -> Operand:
    left, arrow, right = re.sub(r"\s", "", node.get("equation")).partition("->")
    terms = []
    for x, text in zip(node.operands, left.split(","), strict=True):
        hidden = x.rank - len(text.replace("...", ""))  # digits stand for those axes, from the last
        terms.append(_diagonals(node, x, text.replace("...", string.digits[:hidden][::-1])))
    counts = collections.Counter(left.replace(".", "").replace(",", ""))
    hidden_letters = "".join(
        sorted({c for _, letters in terms for c in letters if c.isdigit()}, reverse=True)
    )
    once = "".join(sorted(letter for letter, count in counts.items() if count == 1))
    result = right.replace("...", hidden_letters) if arrow else hidden_letters + once
    total, *rest = terms
    while rest:
        other, *rest = rest
        total = _product(node, total, other, result + "".join(letters for _, letters in rest))
    return _arranged(node, _summed(node, total, result), [*result])


def _diagonals(node: OnnxNode, x: Operand, letters: str) -> _Term:
    for first, letter in enumerate(letters):
        if (last := letters.rindex(letter)) > first:
            square = (x.shape[first], x.shape[last])
            eye = node.both(*(triangle(node, square, 0, upper) for upper in (False, True)))
            x = node.multiply(
                x, node.reshape(eye, [dim if i in (first, last) else 1 for i, dim in enumerate(x.shape)])
            )
            x, letters = _summed(node, (x, f"{letters[:last]}_{letters[last + 1 :]}"), letters)
            return _diagonals(node, x, letters)
    return x, letters


def _summed(node: OnnxNode, term: _Term, kept: str) -> _Term:
    x, letters = term
    y = node.reduce(ops.ReduceSum, x, [axis for axis, letter in enumerate(letters) if letter not in kept])
    sizes = {letter: dim for letter, dim in zip(letters, y.shape, strict=True) if letter in kept}
    return node.reshape(y, sizes.values()), "".join(sizes)


def _arranged(node: OnnxNode, term: _Term, groups: Sequence[str]) -> Operand:
    """With one axis for each group of letters. It has size 1 where the term lacks them."""
    x, letters = term
    sizes = dict(zip(letters, x.shape, strict=True))
    x = node.transpose(x, [letters.index(letter) for letter in "".join(groups) if letter in letters])
    return node.reshape(x, [dims.size([sizes.get(letter, 1) for letter in group]) for group in groups])


def _product(node: OnnxNode, a: _Term, b: _Term, kept: str) -> _Term:
    a, b = _summed(node, a, kept + b[1]), _summed(node, b, kept + a[1])
    summed, shared = (
        "".join(c for c in a[1] if c in b[1] and (c in kept) == stays) for stays in (False, True)
    )
    rows, columns = ("".join(c for c in one[1] if c not in other[1]) for one, other in ((a, b), (b, a)))
    letters = shared + rows + columns
    if not summed:
        return node.multiply(*(_arranged(node, term, [*letters]) for term in (a, b))), letters
    outer = [*shared, *rows[:-1]]  # rows stay apart, so that a batch among them can be followed
    y = node.matmul(
        _arranged(node, a, [*outer, rows[-1:], summed]), _arranged(node, b, [*outer, summed, columns])
    )
    last = [
        dim
        for (x, named), some in ((a, rows[-1:]), (b, columns))
        for c in some
        for dim in [x.shape[named.index(c)]]
    ]
    return node.reshape(y, (*y.shape[:-2], *last)), letters
