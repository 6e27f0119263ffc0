"""A random float .tflite model for each operator."""

import math

import numpy as np

from support.tflite import TfliteBuilder

ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
CASES = {}


class Net(TfliteBuilder):
    """A case adds operators. It returns its outputs, or with `self.formula` set, has NumPy judge them."""

    def __init__(self, seed, is_open):
        super().__init__()
        self.rng, self.is_open, self.formula, self.draws = np.random.default_rng(seed), is_open, None, []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, low=2, high=7):
        return self.rng.integers(low, high, count).tolist()

    def x(self, *sizes, low=-2.0, high=2.0, dtype="float32"):
        self.draws.append(lambda: self.rng.uniform(low, high, (1, *sizes)).astype(dtype))
        return self.input((1, *sizes), dtype, signature=(-1, *sizes) if self.is_open else None)

    def weights(self, *shape):
        return self.constant(self.rng.normal(0, 0.5, shape), "float32")

    def ints(self, numbers):
        return self.constant(numbers, "int32")

    def op(self, name, inputs, shape, options=None, dtype="float32", **fields):
        return self.operator(name, inputs, [self.tensor(shape, dtype)], options, **fields)


def case(*names):
    return lambda build: CASES.update(dict.fromkeys(names, build)) or build


def window(n, space, kernel, dilations=(1, 1)):
    padding, strides = n.pick("SAME", "VALID"), n.sizes(2, 1, 4)
    spans = [(k - 1) * d * (padding == "VALID") for k, d in zip(kernel, dilations, strict=True)]
    counts = [-((span - size) // s) for size, span, s in zip(space, spans, strides, strict=True)]
    fields = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
    return counts, fields | {"fused_activation_function": n.pick(*ACTIVATIONS)}


@case("CONV_2D", "DEPTHWISE_CONV_2D")
def _(n, name):
    space, kernel, gaps, (c, m) = n.sizes(2, 7, 11), n.sizes(2, 1, 5), n.sizes(2, 1, 3), n.sizes(2, 1, 4)
    counts, fields = window(n, space, kernel, gaps)
    fields |= {"dilation_h_factor": gaps[0], "dilation_w_factor": gaps[1]}
    if name == "CONV_2D":
        weights, options = n.weights(c * m, *kernel, n.pick(c, 1)), "Conv2DOptions"
    else:
        weights, options, fields["depth_multiplier"] = (
            n.weights(1, *kernel, c * m),
            "DepthwiseConv2DOptions",
            m,
        )
    return n.op(name, [n.x(*space, c), weights, n.weights(c * m)], (1, *counts, c * m), options, **fields)


@case("TRANSPOSE_CONV")
def _(n, name):
    space, kernel, (c, m) = n.sizes(2, 6, 11), n.sizes(2, 1, 5), n.sizes(2)
    counts, fields = window(n, space, kernel)
    inputs = [n.ints([1, *space, m]), n.weights(m, *kernel, c), n.x(*counts, c), n.weights(m)]
    return n.op(name, inputs, (1, *space, m), "TransposeConvOptions", **fields)


@case("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _(n, name):
    space, kernel = n.sizes(2, 5, 10), n.sizes(2, 1, 5)
    counts, fields = window(n, space, kernel)
    fields |= {"filter_height": kernel[0], "filter_width": kernel[1]}
    return n.op(name, [n.x(*space, 3)], (1, *counts, 3), "Pool2DOptions", **fields)


@case("FULLY_CONNECTED")
def _(n, name):
    a, b, m = n.sizes(3)
    terms, shape, keeps = n.pick((a * b, (1, m), False), (b, (a, m), False), (b, (1, a, m), True))
    inputs = [n.x(a, b), n.weights(m, terms), n.pick(None, n.weights(m))]
    fields = {"keep_num_dims": keeps, "fused_activation_function": n.pick(*ACTIVATIONS)}
    return n.op(name, inputs, shape, "FullyConnectedOptions", **fields)


@case("BATCH_MATMUL")
def _(n, name):
    (h, i, k, j), adj_x, adj_y = n.sizes(4), n.pick(False, True), n.pick(False, True)
    right = (j, k) if adj_y else (k, j)
    inputs = [n.x(h, *((k, i) if adj_x else (i, k))), n.x(h, *right) if n.pick(0, 1) else n.weights(*right)]
    return n.op(name, inputs, (1, h, i, j), "BatchMatMulOptions", adj_x=adj_x, adj_y=adj_y)


def lstm(n, x, steps, terms, size, is_time_major=False, absent=(), peepholes=False, cell_clip=0.0):
    shapes = [(size, terms)] * 4 + [(size, size)] * 4 + [(size,) if peepholes else None] * 3 + [(size,)] * 4
    given = [n.weights(*shape) if shape and i not in absent else None for i, shape in enumerate(shapes, 1)]
    states = [n.tensor((1, size), variable=True) for _ in range(2)]
    shape = (steps, 1, size) if is_time_major else (1, steps, size)
    fields = {"time_major": is_time_major, "fused_activation_function": "TANH", "cell_clip": cell_clip}
    inputs = [x, *given, None, None, *states, *[None] * 4]
    return n.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, shape, "UnidirectionalSequenceLSTMOptions", **fields)


@case("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _(n, name):
    (steps, terms, size), is_time_major = n.sizes(3), n.pick(False, True)
    x = n.x(steps, terms)
    x = n.op("TRANSPOSE", [x, n.ints([1, 0, 2])], (steps, 1, terms)) if is_time_major else x
    y = lstm(n, x, steps, terms, size, is_time_major, cell_clip=10.0)
    return n.op("TRANSPOSE", [y, n.ints([1, 0, 2])], (1, steps, size)) if is_time_major else y


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@case("an LSTM with peepholes, or with coupled gates")
def _(n, name):
    is_coupled = n.pick(False, True)
    y = lstm(n, n.x(5, 3), 5, 3, 4, absent=(1, 5, 9, 12) * is_coupled, peepholes=True)
    buffers = [
        i >= 0 and n.model.buffers[n.graph.tensors[i].buffer].data for i in n.graph.operators[0].inputs
    ]
    w = {i: data.view(np.float32).reshape(4, -1) for i, data in enumerate(buffers) if np.ndim(data)}

    def formula(x):
        h, c, rows = np.zeros((4, 1)), np.zeros((4, 1)), []
        for step in x[0, :, :, None]:
            sums = {g: w[1 + g] @ step + w[5 + g] @ h + w[12 + g] for g in range(is_coupled, 4)}
            forget = sigmoid(sums[1] + w[10] * c)
            c = forget * c + (1 - forget if is_coupled else sigmoid(sums[0] + w[9] * c)) * np.tanh(sums[2])
            rows.append((h := sigmoid(sums[3] + w[11] * c) * np.tanh(c))[:, 0])
        return np.array([rows])

    n.formula = formula
    return y


LACKING = {  # in TFLite Micro
    "SIGN": np.sign,
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
}


@case(*LACKING, "ABS", "NEG", "FLOOR", "CEIL", "ROUND", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS", "TANH")
@case("ELU", "LOGISTIC", "HARD_SWISH", "LOG_SOFTMAX", "RELU", "RELU6", "SQUARE")
def _(n, name):
    sizes, n.formula = n.sizes(2), LACKING.get(name)
    return n.op(name, [n.x(*sizes, low=0.2 if name in ("SQRT", "RSQRT", "LOG") else -3, high=7)], (1, *sizes))


@case("LEAKY_RELU", "SOFTMAX", "L2_NORMALIZATION")
def _(n, name):
    options, fields = {
        "LEAKY_RELU": ("LeakyReluOptions", {"alpha": n.rng.random()}),
        "SOFTMAX": ("SoftmaxOptions", {"beta": n.pick(1.0, 0.6)}),
        "L2_NORMALIZATION": ("L2NormOptions", {}),
    }[name]
    return n.op(name, [n.x(*(sizes := n.sizes(2)))], (1, *sizes), options, **fields)


@case("ADD", "SUB", "MUL", "DIV")
def _(n, name):
    a, b = n.sizes(2)
    inputs, activation = [n.x(a, b), n.x(n.pick(a, 1), b, low=0.5)], n.pick(*ACTIVATIONS)
    return n.op(name, inputs, (1, a, b), f"{name.title()}Options", fused_activation_function=activation)


@case("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "POW")
def _(n, name):
    (a, b), n.formula = n.sizes(2), np.power if name == "POW" else None
    x = n.x(a, b, low=0.5 if name == "POW" else -2)
    other = n.x(1, b) if name in ("MAXIMUM", "POW") else n.constant(n.rng.uniform(0.5, 2, b), "float32")
    return n.op(name, [x, other], (1, a, b))


@case("ADD_N")
def _(n, name):
    return n.op(name, [n.x(3, 4) for _ in range(n.pick(2, 3))], (1, 3, 4))


@case("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")
def _(n, name):
    return n.op(name, [n.x(9, dtype="int32"), n.x(9, dtype="int32")], (1, 9), dtype="bool")


@case("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "SELECT", "SELECT_V2")
def _(n, name):
    def flags():
        return n.op("LESS", [n.x(6, dtype="int32"), n.ints([0])], (1, 6), dtype="bool")

    if name.startswith("LOGICAL"):
        return n.op(name, [flags() for _ in range(1 if name == "LOGICAL_NOT" else 2)], (1, 6), dtype="bool")
    n.formula = (lambda c, a, b: np.where(c < 0, a, b)) if name == "SELECT" else None
    return n.op(name, [flags(), n.x(6), n.x(6)], (1, 6))


@case("CAST")
def _(n, name):
    return n.op(name, [n.x(7, low=-100, high=100, dtype=n.pick("int8", "int32"))], (1, 7))


@case("QUANTIZE", "DEQUANTIZE")
def _(n, name):
    dtype = n.pick("int8", "int16")
    codes = n.tensor((1, 9), dtype, scale=0.009, zero_point=5 * (dtype == "int8"))
    n.operator("QUANTIZE", [n.op("NEG", [n.x(9)], (1, 9))], [codes])
    return n.op("DEQUANTIZE", [codes], (1, 9))


@case("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
def _(n, name):
    sizes, axes, keeps = n.sizes(3, 2, 4), n.pick((1, 2), (-1,), (2,)), n.pick(False, True)
    n.formula = (lambda x: x.prod(axes, keepdims=keeps)) if name == "REDUCE_PROD" else None
    shape = np.zeros((1, *sizes)).sum(axes, keepdims=keeps).shape
    return n.op(name, [n.x(*sizes, low=0.5), n.ints(axes)], shape, "ReducerOptions", keep_dims=keeps)


@case("ARG_MAX", "ARG_MIN")
def _(n, name):
    inputs, options = [n.x(4, 4), n.ints(n.pick(1, 2, -1))], name.title().replace("_", "") + "Options"
    return n.op(name, inputs, (1, 4), options, dtype="int32", output_type="int32")


@case("TOPK_V2")
def _(n, name):
    outputs, n.formula = (
        [n.tensor((1, 2)), n.tensor((1, 2), "int32")],
        lambda x: [-np.sort(-x)[:, :2], np.argsort(-x)[:, :2]],
    )
    n.operator(name, [n.x(5), n.ints(2)], outputs)
    return outputs


@case("CUMSUM")
def _(n, name):
    flags = {"exclusive": n.pick(False, True), "reverse": n.pick(False, True)}
    return n.op(name, [n.x(3, 4), n.ints(n.pick(1, 2))], (1, 3, 4), "CumsumOptions", **flags)


@case("RESHAPE")
def _(n, name):
    if n.pick(0, 1):
        return n.op(name, [n.x(2, 6), n.ints([-1, 4, 3])], (1, 4, 3))
    return n.op(name, [n.x(2, 6)], (1, 12), "ReshapeOptions", new_shape=[-1, 12])


def size_of(n, x, rank, axis):
    """As the converter writes `tf.shape(x)[axis]`."""
    inputs = [
        n.op("SHAPE", [x], [rank], "ShapeOptions", "int32", out_type="int32"),
        *map(n.ints, ([axis], [axis + 1], [1])),
    ]
    return n.op("STRIDED_SLICE", inputs, (), "StridedSliceOptions", "int32", shrink_axis_mask=1)


def packed(n, *sizes):
    return n.op("PACK", sizes, [len(sizes)], "PackOptions", "int32", values_count=len(sizes))


@case("SHAPE")
def _(n, name):
    x, n.formula = n.x(4, 6), lambda x: x.reshape(1, 8, 3)
    rows = n.op("MUL", [size_of(n, x, 3, 1), n.ints(2)], (), "MulOptions", "int32")
    columns = n.op("FLOOR_DIV", [size_of(n, x, 3, -1), n.ints(2)], (), dtype="int32")
    return n.op("RESHAPE", [x, packed(n, size_of(n, x, 3, 0), rows, columns)], (1, 8, 3))


@case("FILL", "ZEROS_LIKE", "RANGE")
def _(n, name):
    x = n.x(5)
    if name == "RANGE":
        steps = n.op(name, [n.ints(0), size_of(n, x, 2, 1), n.ints(1)], [5], dtype="int32")
        other, added = n.op("CAST", [steps], [5]), np.arange(5)
    elif name == "FILL":
        other, added = (
            n.op(name, [packed(n, size_of(n, x, 2, 0), n.ints(5)), n.constant(1.5, "float32")], (1, 5)),
            1.5,
        )
    else:
        other, added = n.op(name, [x], (1, 5)), 0
    n.formula = lambda x: x + added
    return n.op("ADD", [x, other], (1, 5), "AddOptions")


@case("SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "TILE", "BROADCAST_TO", "REVERSE_V2")
def _(n, name):
    order, axis = [0, *(n.rng.permutation(3) + 1)], n.pick(1, 3)
    second, n.formula = {
        "SQUEEZE": (None, lambda x: x[:, :, 0]),
        "EXPAND_DIMS": (-axis, lambda x: np.expand_dims(x, -axis)),
        "TRANSPOSE": (order, lambda x: x.transpose(order)),
        "TILE": ([1, axis, 2, 1], lambda x: np.tile(x, [1, axis, 2, 1])),
        "BROADCAST_TO": ([1, 3, 2, 4], lambda x: np.broadcast_to(x, [1, 3, 2, 4])),
        "REVERSE_V2": ([axis], lambda x: np.flip(x, axis)),
    }[name]
    x, shape = n.x(3, 1, 4), n.formula(np.zeros((1, 3, 1, 4))).shape
    if name == "SQUEEZE":
        return n.op(name, [x], shape, "SqueezeOptions", squeeze_dims=[n.pick(2, -2)])
    return n.op(name, [x, n.ints(second)], shape)


@case("CONCATENATION", "PACK")
def _(n, name):
    axis, inputs, join = (
        n.pick(1, 2, -1),
        [n.x(3, 4), n.x(3, 4)],
        np.stack if name == "PACK" else np.concatenate,
    )
    fields = {"axis": axis} | ({"values_count": 2} if name == "PACK" else {})
    return n.op(name, inputs, join([np.zeros((1, 3, 4))] * 2, axis).shape, f"{name.title()}Options", **fields)


@case("SPLIT", "SPLIT_V", "UNPACK")
def _(n, name):
    x, sizes = n.x(3, 6), n.pick([1, 2, 3], [-1, 2, 3], [1, -1, 3], [1, 2, -1])
    inputs, shapes, options, fields = {
        "SPLIT": ([n.ints(-1), x], [(1, 3, 2)] * 3, "SplitOptions", {"num_splits": 3}),
        "SPLIT_V": (
            [x, n.ints(sizes), n.ints(2)],
            [(1, 3, i) for i in (1, 2, 3)],
            "SplitVOptions",
            {"num_splits": 3},
        ),
        "UNPACK": ([x], [(1, 6)] * 3, "UnpackOptions", {"num": 3, "axis": 1}),
    }[name]
    n.operator(name, inputs, outputs := list(map(n.tensor, shapes)), options, **fields)
    return outputs


@case("SLICE")
def _(n, name):
    a, b = n.sizes(2, 0, 3)
    return n.op(name, [n.x(5, 6), n.ints([0, a, b]), n.ints([-1, -1, 3])], (1, 5 - a, 3))


@case("STRIDED_SLICE")
def _(n, name):
    choices = (
        slice(1, 5, 2),
        slice(None, -2, 1),
        slice(-2, None, -2),
        slice(None, 0, -1),
        slice(2, None, 1),
        -1,
        2,
    )
    index = slice(None, None, 1), n.pick(*choices), n.pick(*choices), n.pick(*choices[:5])
    parts = [(i, i + 1, 1) if isinstance(i, int) else (i.start, i.stop, i.step) for i in index]
    masks = {
        "begin_mask": sum((part[0] is None) << axis for axis, part in enumerate(parts)),
        "end_mask": sum((part[1] is None) << axis for axis, part in enumerate(parts)),
        "shrink_axis_mask": sum(isinstance(i, int) << axis for axis, i in enumerate(index)),
    }
    inputs = [n.x(6, 7, 6), *(n.ints([number or 0 for number in row]) for row in zip(*parts, strict=True))]
    return n.op(name, inputs, np.zeros((1, 6, 7, 6))[index].shape, "StridedSliceOptions", **masks)


@case("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
def _(n, name):
    if name == "GATHER" and n.pick(0, 1):
        return n.op(name, [n.x(3, 5), n.ints([4, 0])], (1, 3, 2), "GatherOptions", axis=2)
    sizes = {"GATHER": [3], "GATHER_ND": [3, 1], "EMBEDDING_LOOKUP": []}[name]
    inputs = [n.weights(9, 4), n.x(*sizes, low=0, high=9, dtype="int32")]
    if name == "EMBEDDING_LOOKUP":
        return n.op(name, inputs[::-1], (1, 4))
    return n.op(name, inputs, (1, 3, 4), "GatherOptions" if name == "GATHER" else None)


@case("PAD", "PADV2", "MIRROR_PAD")
def _(n, name):
    sizes = n.sizes(n.pick(2, 3), 3, 6)
    amounts = [[0, 0], *(n.sizes(2, 0, 3) for _ in sizes)]
    inputs, shape = [n.x(*sizes), n.ints(amounts)], np.add([1, *sizes], np.sum(amounts, 1))
    if name == "MIRROR_PAD":
        return n.op(name, inputs, shape, "MirrorPadOptions", mode=n.pick("REFLECT", "SYMMETRIC"))
    return n.op(name, inputs + [n.constant([0.7], "float32")] * (name == "PADV2"), shape)


@case("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _(n, name):
    counts, flag = n.sizes(2, 1, 12), n.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    options = name.title().replace("_", "") + "Options"
    return n.op(name, [n.x(*n.sizes(2), 3), n.ints(counts)], (1, *counts, 3), options, **flag)


@case("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _(n, name):
    block = n.pick(2, 3)
    shapes = [(2 * block, 3 * block, 2), (2, 3, 2 * block**2)][:: 1 if name == "SPACE_TO_DEPTH" else -1]
    options = name.title().replace("_", "") + "Options"
    return n.op(name, [n.x(*shapes[0])], (1, *shapes[1]), options, block_size=block)


@case("SPACE_TO_BATCH_ND")
def _(n, name):
    """TFLite Micro pads with a number that it never sets."""
    a, b = n.sizes(2, 2, 4)

    def formula(x):
        padded = np.pad(x, [[0, 0], [1, 0], [1, 2], [0, 0]])
        return np.concatenate([padded[:, i::a, j::b] for i in range(a) for j in range(b)])

    n.formula = formula
    return n.op(
        name, [n.x(3 * a - 1, 4 * b - 3, 2), n.ints([a, b]), n.ints([[1, 0], [1, 2]])], (a * b, 3, 4, 2)
    )


@case("BATCH_TO_SPACE_ND")
def _(n, name):
    """After a convolution, as the converter writes a dilated one."""
    (a, b), fields = n.sizes(2, 2, 4), {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    inputs = [n.x(3 * a, 4 * b, 2), n.ints([a, b]), n.ints([[0, 0], [0, 0]])]
    x = n.op("SPACE_TO_BATCH_ND", inputs, (a * b, 3, 4, 2))
    x = n.op("CONV_2D", [x, n.weights(3, 2, 2, 2), n.weights(3)], (a * b, 2, 3, 3), "Conv2DOptions", **fields)
    inputs = [x, n.ints([a, b]), n.ints([[0, 1], [1, 1]])]
    return n.op("BATCH_TO_SPACE_ND", inputs, (1, 2 * a - 1, 3 * b - 2, 3))
