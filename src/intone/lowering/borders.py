"""How a window meets the padding at each position."""

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.window import Window
from intone.ir import Value, ops
from intone.lowering.builder import Builder


def most_outside(window: Window, space: Shape, axis: int, margins: Shape = (0, 0)) -> list[int]:
    """Of the taps before the start of an axis and past its end. Margins count as a part of it."""
    gaps = window.before[axis] - margins[0], window.overhang(space)[axis] - margins[1]
    counts = (-(-dims.most(gap) // window.dilations[axis]) for gap in gaps)
    return [min(max(count, 0), window.kernel[axis]) for count in counts]


def taps_outside(
    build: Builder, window: Window, space: Shape, axis: int, margins: Shape = (0, 0)
) -> list[Value]:
    """The same for each position."""
    count, stride, gap = window.counts(space)[axis], window.strides[axis], window.dilations[axis]
    before = window.before[axis]
    lines = (-stride, before - margins[0]), (stride, window.reach[axis] - before - space[axis] - margins[1])
    return [
        build.clamp(build.line(count, step, start + gap - 1, gap), 0, most)
        for (step, start), most in zip(lines, most_outside(window, space, axis, margins), strict=True)
    ]


def border_patterns(build: Builder, window: Window, space: Shape) -> tuple[list[Array], Value]:
    """Which taps are inside, as [patterns, taps] for each axis; and each position's pattern, row-major."""
    if dims.is_fixed(space + window.before):
        axes = zip(window.coordinates(dims.fixed(space)), space, strict=True)
        found = [np.unique((at >= 0) & (at < size), axis=0, return_inverse=True) for at, size in axes]
        kinds, counts = np.ix_(*(kind.ravel() for _, kind in found)), [len(x) for x, _ in found]
        return [x for x, _ in found], build.integers(np.ravel_multi_index(kinds, counts)[None])
    patterns, index = [], build.integers(0, len(space) + 1)
    for axis, taps in enumerate(window.kernel):
        counts = [most + 1 for most in most_outside(window, space, axis)]
        first, last = np.indices(counts).reshape(2, -1, 1)
        patterns.append((first <= np.arange(taps)) & (np.arange(taps) < taps - last))
        for count, outside in zip(counts, taps_outside(build, window, space, axis), strict=True):
            digit = build.along(outside, axis + 1, index.rank)
            index = build.apply(ops.Add(), build.arithmetic(ops.Mul(), index, count), digit)
    return patterns, index
