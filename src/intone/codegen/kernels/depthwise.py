"""Depthwise convolutions as dot products of two int16 or four int8, along a line of taps.

Each input line is widened and padded once, into a ring of lines. There a lane holds a pixel's channel
beside the same channel of the next taps' pixels.
"""

import math

import numpy as np

from intone.codegen.kernels.geometry import geometry
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.microkernels import compensation, exact_microkernels
from intone.codegen.kernels.packing import weight_matrix
from intone.codegen.scalars import ceil_div, maximum, minimum
from intone.codegen.vectors import INTERLEAVED
from intone.core import channels, dims
from intone.ir import Value, ops


def depthwise_kernel(anchor: Value, conv: ops.Conv, build: Builder) -> Kernel | None:
    """None if no microkernel suits it."""
    x, axes, matrix, count = anchor.inputs[0], geometry(anchor), weight_matrix(anchor), conv.groups
    lanewise = (ukernel for ukernel in build.target.isa.microkernels if ukernel.is_lanewise and x.rank <= 4)
    if not (choice := next(exact_microkernels(anchor, lanewise, lambda _: matrix), None)):
        return None
    (ukernel, offset), down, across = choice, axes["y"], axes["x"]
    vectors, steps = build.vectors(count), -(-across.kernel // ukernel.depth)
    taps = np.zeros((vectors * build.target.lanes, down.kernel, ukernel.depth * steps), ukernel.weight)
    taps[:count, :, : across.kernel] = matrix.reshape(count, down.kernel, across.kernel)
    weights = taps.view(np.int32).reshape(vectors, build.target.lanes, -1).swapaxes(1, 2)
    leap = ukernel.depth * across.dilation  # from one step's first tap to the next one's
    spacing = math.gcd(across.stride, leap if steps > 1 else 0)  # of the pixels that start a lane
    width = (across.reach - across.span + (steps - 1) * leap) // spacing + 1
    sizes, lanes = across.in_c(build), build.size([width])
    first = minimum(ceil_div(sizes["before"], spacing), lanes)
    room = sizes["size"] + sizes["before"] + spacing - min(across.span, leap - across.dilation + 1)
    stop = maximum(first, minimum(maximum(room, 0) // spacing, lanes))
    pad = channels.spread(conv.pad_value - offset if conv.window.is_padded else np.zeros(1, int), count)
    context = {
        "y": down.in_c(build),
        "x": sizes,
        "input": build.read(x),
        "pad": build.constant("pad", pad.astype(np.int32)),
        "weights": build.constant("weights", np.ascontiguousarray(weights).reshape(-1)),
        "ring": build.scratch("ring", "int32", down.span, vectors * dims.most(width) * build.target.lanes),
        "line_size": lanes * (vectors * build.target.lanes),
        "channels": count,
        "ukernel": ukernel,
        "offset": offset,
        "compensation": compensation(matrix, offset, ukernel, build),
        "steps": steps,
        "spacing": spacing,
        "width": lanes,
        "runs": [(0, first, "CHECKED"), (first, stop, "PIXEL"), (stop, lanes, "CHECKED")],
        "lines": build.size([anchor.shape[0], down.positions]),
        "epilogue": (epilogue := build.epilogue()),
        "interleaved": INTERLEAVED if epilogue.interleaves(build.target) else 1,
    }
    products = down.kernel * steps * ukernel.cycles
    cycles = build.typical(anchor.shape[:-1]) * vectors * (products + epilogue.cycles)
    threads = build.shares(cycles, anchor.shape, build.size(anchor.shape[:-2]))
    return Kernel(f"depthwise {ukernel.name}", "depthwise.c.j2", context, build, threads)
