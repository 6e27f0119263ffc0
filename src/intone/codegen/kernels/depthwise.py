"""Depthwise convolutions as dot products of two words or four bytes, along a line of taps.

Each input line is widened and padded once, into a ring of lines. There a lane holds a pixel's channel
beside the same channel of the next taps' pixels.
"""

import math

import numpy as np

from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import BYTES, WORDS, choose_dot, start_of
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.operands import Operands
from intone.codegen.targets import Target
from intone.codegen.vectors import INTERLEAVED
from intone.core import channels, dims
from intone.ir import Value, ops


def suits_words(anchor: Value, target: Target) -> bool:
    conv, (x, weights) = anchor.op, anchor.inputs
    assert isinstance(conv, ops.Conv)
    fits = conv.window.seen(x, conv.pad_value).fits("int16") and weights.range.magnitude < 2**15
    return target.has_word_pairs and x.rank <= 4 and fits and anchor.range.fits("int32")


def depthwise_kernel(anchor: Value, group: Group, target: Target, operands: Operands) -> Kernel:
    conv, x, data = anchor.op, anchor.inputs[0], ops.data_of(anchor.inputs[1])
    assert isinstance(conv, ops.Conv) and data is not None
    axes, count = geometry(conv.window, x, anchor), len(data)
    down, across = axes["y"], axes["x"]
    seen, flat = conv.window.seen(x, conv.pad_value), data.reshape(count, -1)
    dot, bias = choose_dot(seen, flat, anchor.range, target)
    if dot != BYTES or not target.has_byte_quads:
        dot, bias = WORDS, 0
    vectors, steps = -(-count // target.lanes), -(-across.kernel // dot.depth)
    taps = np.zeros((vectors * target.lanes, down.kernel, dot.depth * steps), dot.weight)
    taps[:count, :, : across.kernel] = data.reshape(count, down.kernel, across.kernel)
    weights = taps.view(np.int32).reshape(vectors, target.lanes, -1).swapaxes(1, 2)
    leap = dot.depth * across.dilation  # from one step's first tap to the next one's
    spacing = math.gcd(across.stride, leap * (steps > 1))  # of the pixels that start a lane
    width = (across.reach - across.span + (steps - 1) * leap) // spacing + 1
    first = min(-(-across.before // spacing), width)
    stop = (across.size + across.before - min(across.span, leap - across.dilation + 1)) // spacing + 1
    pad = channels.spread(conv.pad_value - bias if conv.window.is_padded else np.zeros(1, int), count)
    context = {
        **axes,
        "input": operands.read(x),
        "pad": operands.constant("pad", pad.astype(np.int32)),
        "weights": operands.constant("weights", np.ascontiguousarray(weights).reshape(-1)),
        "ring": operands.scratch("ring", "int32", down.span, vectors * width * target.lanes),
        "channels": count,
        "lanes": target.lanes,
        "dot": dot,
        "bias": bias,
        "start": start_of(flat, bias, dot, operands),
        "steps": steps,
        "spacing": spacing,
        "width": width,
        "inner": range(first, max(first, min(stop, width))),
        "lines": operands.size([anchor.shape[0], down.positions]),
        "epilogue": (epilogue := Epilogue(group, operands)),
        "interleaved": INTERLEAVED if epilogue.has_lookup and target.lanes > 1 else 1,
    }
    products = down.kernel * steps * dot.cycles_on(target)
    cycles = dims.capacity(anchor.shape[:-1]) * vectors * (products + epilogue.cycles)
    return Kernel(
        f"depthwise {dot.name}",
        "depthwise.c.j2",
        context,
        operands,
        shares(cycles, dims.capacity(anchor.shape[:-2])),
    )
