"""Random quantized .tflite models, with a step for each operator."""

import math

import numpy as np

import intone

from support.tflite import Micro, TfliteBuilder

STEPS = {}


def step(*names, types=("int8", "int16")):
    """A step adds one operator of that name on new inputs, and gives its results."""

    def register(function):
        STEPS.update(dict.fromkeys(names, (function, types)))
        return function

    return register


class RandomModel(TfliteBuilder):
    """Scales follow the reals' likely reach, so that results fill their codes and some saturate."""

    def __init__(self, seed, dtype="int8", size=1):
        super().__init__()
        self.rng, self.dtype, self.size = np.random.default_rng(seed), dtype, size
        self.half = 2 ** (np.iinfo(dtype).bits - 1)
        self.ranges = {}  # of the inputs that cannot take every code, by name

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, rank, most=6):
        return [self.between(1, most) for _ in range(rank - 1)] + [self.between(1, 20 * self.size)]

    def image(self, least=1, depth=None):
        space = [self.between(least, least + 8 * self.size) for _ in range(2)]
        return [self.pick([1, 1, 2]), *space, depth or self.between(1, 9)]

    def shape_of(self, tensor):
        return list(self.graph.tensors[tensor].shape)

    def coding_of(self, tensor):
        stated = self.graph.tensors[tensor].quantization
        return {"scale": float(stated.scale[0]), "zero_point": int(stated.zeroPoint[0])}

    def reach(self, tensor):
        return self.coding_of(tensor)["scale"] * self.half

    def coding(self, reach=None):
        """Powers of two make ties common."""
        scale = (reach or 2 ** self.rng.uniform(-1, 4)) * self.rng.uniform(0.5, 2) / self.half
        zero_point = self.pick([-128, 0, *self.rng.integers(-128, 128, 3)]) if self.dtype == "int8" else 0
        return {"scale": self.pick([scale] * 4 + [2.0 ** round(math.log2(scale))]), "zero_point": zero_point}

    def variable(self, shape, **coding):
        return self.input(shape, self.dtype, **(coding or self.coding()))

    def operand(self, shape):
        """An input or a constant."""
        if self.pick([0, 1]):
            return self.variable(shape)
        return self.constant(self.rng.integers(-self.half, self.half, shape), self.dtype, **self.coding())

    def result(self, shape, reach):
        return self.tensor(shape, self.dtype, **self.coding(reach))

    def like(self, x, shape):
        return self.tensor(shape, self.dtype, **self.coding_of(x))

    def ints(self, numbers):
        return self.constant(numbers, "int32")

    def activation(self):
        return {"fused_activation_function": self.pick(["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"])}

    def weights(self, x, shape, axis=0, narrow=True, bias_types=("int64", "int32", None), per_channel=None):
        """The weights, the bias, and the reach of their sums."""
        dtype = self.pick(["int8", "int8", "int4"]) if narrow and self.dtype == "int8" else "int8"
        most, count = 7 if dtype == "int4" else 127, shape[axis]
        per_channel = self.pick([True, True, False]) if per_channel is None else per_channel
        terms = math.prod(shape) // count
        scale = 2 ** self.rng.uniform(-2, 1, count if per_channel else 1) / most / math.sqrt(terms)
        weights = self.constant(self.rng.integers(-most, most + 1, shape), dtype, scale=scale, axis=axis)
        bias_type = self.pick(bias_types if self.dtype == "int16" else ["int32"] * 3 + [None])
        limit = int(self.half * most * math.sqrt(terms) / 4)
        codes, bias_scale = self.rng.integers(-limit, limit, count), scale * self.coding_of(x)["scale"]
        return weights, bias_type and self.constant(codes, bias_type, scale=bias_scale), self.reach(x)

    def window(self, space, kernel, dilations=(1, 1), padding=None):
        """The options, and the result's height and width."""
        reach = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True)]
        padding = padding or (self.pick(["SAME", "VALID"]) if np.less_equal(reach, space).all() else "SAME")
        strides = [self.between(1, 3), self.between(1, 3)]
        free = space if padding == "SAME" else np.subtract(space, reach) + 1
        options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
        return options, [-(-size // stride) for size, stride in zip(free, strides, strict=True)]

    def samples(self, count):
        """Inputs of several spreads, and of only the two ends."""
        for index in range(count):
            arrays = []
            for tensor in (self.graph.tensors[i] for i in self.graph.inputs):
                low, high = self.ranges.get(tensor.name) or limits_of(tensor)
                spread = [np.inf, 0.03, 0.3][index % 3] if index else 1e6
                codes = self.rng.integers(low, high + 1, tensor.shape)
                if spread < np.inf:
                    codes = self.rng.normal(self.between(low, high), spread * (high - low), tensor.shape)
                arrays.append(np.asarray(np.clip(codes, low, high)).astype(type_of(tensor)))
            yield arrays


def type_of(tensor):
    return {0: "float32", 2: "int32", 3: "uint8", 7: "int16", 9: "int8"}[tensor.type]


def limits_of(tensor):
    return np.iinfo(type_of(tensor)).min, np.iinfo(type_of(tensor)).max


def assert_same_bytes(model, outputs, path, backend="reference", count=4):
    """Gives TFLite Micro's results."""
    original = Micro(model.save(path, outputs), 1 << 26)  # so large an arena comes cleared
    compiled = intone.quantize(path, None, lstm_state="reset")
    session, results = intone.Session(compiled, backend=backend), []
    for arrays in model.samples(count):
        got = session.run({port.name: x for port, x in zip(compiled.inputs, arrays, strict=True)})
        results.append(original(*arrays))
        for port, expected in zip(compiled.outputs, results[-1], strict=True):
            np.testing.assert_array_equal(got[port.name], expected, strict=True)
    return results


@step("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(m, name, x=None):
    x = m.variable(m.image()) if x is None else x
    rows, *space, depth = m.shape_of(x)
    kernel, dilations = [m.between(1, 4), m.between(1, 4)], [m.pick([1, 1, 2]), m.pick([1, 1, 3])]
    options, sizes = m.window(space, kernel, dilations)
    options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1], **m.activation()}
    if name == "CONV_2D":
        groups = m.pick([1, 1, math.gcd(depth, 6)])
        count, table = groups * m.between(1, 9), "Conv2DOptions"
        weights, bias, reach = m.weights(x, [count, *kernel, depth // groups])
    else:
        options["depth_multiplier"] = m.pick([1, 1, 2, 3])
        count, table = depth * options["depth_multiplier"], "DepthwiseConv2DOptions"
        weights, bias, reach = m.weights(x, [1, *kernel, count], axis=3, bias_types=("int64", None))
    y = m.result([rows, *sizes, count], reach)
    return m.operator(name, [x, weights, bias] if bias else [x, weights], [y], table, **options)


@step("TRANSPOSE_CONV")
def transposed_convolution(m, name):
    rows, *space, count = m.image(least=4)
    kernel = [m.between(1, 4), m.between(1, 4)]
    options, sizes = m.window(space, kernel)
    x = m.variable([rows, *sizes, m.between(1, 6)])
    weights, bias, reach = m.weights(
        x, [count, *kernel, m.shape_of(x)[3]], narrow=False, bias_types=("int64", None)
    )
    inputs, y = [m.ints([rows, *space, count]), weights, x], m.result([rows, *space, count], reach)
    return m.operator(
        name, inputs + [bias] * bool(bias), [y], "TransposeConvOptions", **options, **m.activation()
    )


@step("FULLY_CONNECTED")
def dense(m, name, x=None):
    x = m.variable([m.between(1, 3), m.between(1, 4 * m.size**2), m.between(1, 30)]) if x is None else x
    shape, count, keeps = m.shape_of(x), m.between(1, 20), m.pick([True, False])
    depth = shape[-1] if keeps else m.pick([shape[-1], math.prod(shape[-2:])][: 1 + (m.size == 1)])
    per_channel = m.pick([True, False])
    weights, bias, reach = m.weights(x, [count, depth], narrow=not per_channel, per_channel=per_channel)
    y = m.result([*shape[:-1], count] if keeps else [math.prod(shape) // depth, count], reach)
    return m.operator(
        name, [x, weights, bias], [y], "FullyConnectedOptions", keep_num_dims=keeps, **m.activation()
    )


@step("BATCH_MATMUL")
def batch_matmul(m, name):
    leading = [m.between(1, 3) for _ in range(m.between(0, 3))]
    (rows, depth, count), flips = (
        (m.between(1, 8 * m.size) for _ in range(3)),
        m.rng.integers(2, size=2).tolist(),
    )
    a = m.variable([*leading, *[rows, depth][:: 1 - 2 * flips[0]]])
    others = [m.pick([size, 1]) for size in leading[m.between(0, len(leading)) :]]
    b = m.operand([*others, *[depth, count][:: 1 - 2 * flips[1]]])
    y = m.result([*leading, rows, count], m.reach(a) * m.reach(b) * math.sqrt(depth))
    return m.operator(name, [a, b], [y], "BatchMatMulOptions", adj_x=flips[0], adj_y=flips[1])


@step("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(m, name, x=None):
    x = m.variable(m.image()) if x is None else x
    rows, *space, depth = m.shape_of(x)
    kernel = m.pick([space, *m.rng.integers(1, 5, (3, 2)).tolist()])
    options, sizes = m.window(space, kernel)
    options |= {"filter_height": kernel[0], "filter_width": kernel[1], **m.activation()}
    return m.operator(name, [x], [m.like(x, [rows, *sizes, depth])], "Pool2DOptions", **options)


@step("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")
def binary(m, name, a=None, b=None):
    a = m.variable(m.sizes(m.between(1, 4))) if a is None else a
    shape = m.shape_of(a)
    other = m.pick([shape, [m.pick([size, 1]) for size in shape[m.between(0, len(shape)) :]]])
    pair = [a, m.operand(other) if b is None else b][:: m.pick([1, -1])]
    first, second = map(m.reach, pair)
    reach = {"MUL": first * second, "SQUARED_DIFFERENCE": (first + second) ** 2}.get(name, first + second)
    if name not in ("ADD", "SUB", "MUL"):
        return m.operator(name, pair, [m.result(shape, reach)])
    return m.operator(name, pair, [m.result(shape, reach)], f"{name.title()}Options", **m.activation())


@step("REDUCE_MAX", "REDUCE_MIN", types=("int8",))
@step("MEAN", "SUM")
def reduction(m, name, x=None):
    x = m.variable(m.pick([m.image(), m.sizes(m.between(1, 4))])) if x is None else x
    shape, keeps = m.shape_of(x), m.pick([True, False])
    axes = m.rng.permutation(len(shape))[: m.between(1, len(shape))]
    axes = m.pick([axes, axes - len(shape), np.array([1, 2]) if len(shape) == 4 else axes])
    kept = np.zeros(shape).sum(tuple(axes), keepdims=keeps).shape
    y = m.like(x, kept)
    if name in ("MEAN", "SUM") and m.pick([0, 1, 1]):
        y = m.result(kept, m.reach(x) * (1 if name == "MEAN" else math.prod(shape) / math.prod(kept)) / 2)
    return m.operator(name, [x, m.ints(axes)], [y], "ReducerOptions", keep_dims=keeps)


@step("ARG_MAX", "ARG_MIN", types=("int8",))
def position(m, name):
    shape = m.sizes(m.between(2, 4))
    axis = m.between(-len(shape), len(shape) - 1)
    y = m.tensor(np.delete(shape, axis), "int32")
    table = "ArgMaxOptions" if name == "ARG_MAX" else "ArgMinOptions"
    return m.operator(name, [m.variable(shape), m.ints(axis)], [y], table, output_type="int32")


@step("SOFTMAX")
def softmax(m, name, x=None):
    x = (
        m.variable([m.between(1, 40 * m.size), m.between(1, 40)], **m.coding(2 ** m.rng.uniform(-1, 7)))
        if x is None
        else x
    )
    dtype, scale, zero_point = m.pick([("int8", 2**-8, -128)] * 2 + [("int16", 2**-16, -(2**15))])
    coding = (dtype, scale, zero_point) if m.dtype == "int8" else ("int16", 2**-15, 0)
    return m.operator(
        name, [x], [m.tensor(m.shape_of(x), *coding)], "SoftmaxOptions", beta=m.pick([1.0, 1.0, 0.37])
    )


def _long(m, reach=None):
    return m.variable([m.between(2, 4), 500 * m.size], **m.coding(reach))


@step("LOGISTIC", "TANH")
def sigmoid(m, name, x=None):
    x = _long(m, 2 ** m.rng.uniform(0, m.pick([6, 6, 13]))) if x is None else x
    coding = (2**-15, 0) if m.dtype == "int16" else (2**-7, 0) if name == "TANH" else (2**-8, -128)
    return m.operator(name, [x], [m.tensor(m.shape_of(x), m.dtype, *coding)])


@step("HARD_SWISH", types=("int8",))
@step("RELU", "RELU6", "ABS", "LEAKY_RELU")
def unary(m, name, x=None):
    x = _long(m, 2 ** m.rng.uniform(-2, 6)) if x is None else x
    y = m.pick([m.result(m.shape_of(x), m.reach(x))] * 3 + [m.like(x, m.shape_of(x))])
    if name == "LEAKY_RELU":
        return m.operator(name, [x], [y], "LeakyReluOptions", alpha=m.rng.uniform(0, 1.2))
    return m.operator(name, [x], [y])


@step("PRELU")
def prelu(m, name, x=None):
    x = m.variable(m.image()) if x is None else x
    shape = m.pick([m.shape_of(x)[1:], [1, 1, m.shape_of(x)[-1]]])
    coding = {"scale": m.rng.uniform(0.001, 0.01), "zero_point": m.between(-128, 127)}
    slopes = m.constant(m.rng.integers(-128, 128, shape), "int8", **coding)
    return m.operator(name, [x, slopes], [m.result(m.shape_of(x), m.reach(x))])


@step("RSQRT")
def inverse_root(m, name):
    x = _long(m)
    m.ranges[m.graph.tensors[x].name] = (m.coding_of(x)["zero_point"], m.half - 1)
    return m.operator(name, [x], [m.result(m.shape_of(x), 6 / math.sqrt(m.reach(x)))])


@step("QUANTIZE")
def requantize(m, name):
    pairs = {"int8": ["int8", "int16", "int32", "uint8"], "int16": ["int8", "int16", "int32"]}
    source, target = m.pick([(m.dtype, other) for other in pairs[m.dtype]] + [("uint8", "int8")])
    reach = m.rng.uniform(1, 8)

    def coding(dtype):
        zero_point = {"int8": m.between(-128, 127), "uint8": m.between(0, 255)}.get(dtype, 0)
        return (
            dtype,
            reach * m.pick([1, m.rng.uniform(0.5, 2)]) / (2**7 if "8" in dtype else 2**15),
            zero_point,
        )

    shape = [2, 500 * m.size]
    return m.operator(name, [m.input(shape, *coding(source))], [m.tensor(shape, *coding(target))])


@step("RESIZE_BILINEAR", types=("int8",))
@step("RESIZE_NEAREST_NEIGHBOR")
def resize(m, name, x=None):
    x = m.variable(m.image()) if x is None else x
    rows, *space, depth = m.shape_of(x)
    sizes = m.pick([[2 * size for size in space], *m.rng.integers(1, 20, (2, 2)).tolist()])
    options = m.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    table = name.title().replace("_", "") + "Options"
    return m.operator(name, [x, m.ints(sizes)], [m.like(x, [rows, *sizes, depth])], table, **options)


@step("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(m, name):
    a, b, c = m.sizes(3)
    if name == "SQUEEZE":
        x = m.variable([a, 1, b, c])
        return m.operator(name, [x], [m.like(x, [a, b, c])], "SqueezeOptions", squeeze_dims=[1])
    x = m.variable([a, b, c])
    given, shape = ([-1, a], [b * c, a]) if name == "RESHAPE" else ([-2], [a, b, 1, c])
    return m.operator(name, [x, m.ints(given)], [m.like(x, shape)])


@step("SHAPE")
def flatten(m, name):
    """As Keras writes it, with arithmetic on the sizes."""
    a, b, c = m.sizes(3)
    x, first, rest = m.variable([a, b, c]), m.tensor([], "int32"), m.tensor([], "int32")
    shape = m.operator(name, [x], [m.tensor([3], "int32")], "ShapeOptions", out_type="int32")
    m.operator(
        "STRIDED_SLICE",
        [shape, *map(m.ints, ([0], [1], [1]))],
        [first],
        "StridedSliceOptions",
        shrink_axis_mask=1,
    )
    m.operator("MUL", [m.ints(b), m.ints(c)], [rest], "MulOptions")
    wanted = m.operator("PACK", [first, rest], [m.tensor([2], "int32")], "PackOptions", values_count=2)
    return [m.operator("RESHAPE", [x, wanted], [m.like(x, [a, b * c])]), wanted]


@step("TRANSPOSE")
def transpose(m, name):
    shape = m.sizes(m.between(2, 5))
    x, order = m.variable(shape), m.rng.permutation(len(shape))
    return m.operator(name, [x, m.ints(order)], [m.like(x, np.take(shape, order))])


@step("BROADCAST_TO")
def broadcast(m, name):
    shape = m.sizes(m.between(2, 4))
    x = m.variable([m.pick([size, 1]) for size in shape[m.pick([0, 1]) :]])
    return m.operator(name, [x, m.ints(shape)], [m.like(x, shape)])


@step("REVERSE_V2")
def reverse(m, name):
    shape = m.sizes(m.between(2, 4))
    x, first = m.variable(shape), m.between(0, len(shape) - 2)
    return m.operator(name, [x, m.ints(range(first, first + m.between(1, 2)))], [m.like(x, shape)])


@step("CONCATENATION", "SPLIT", "SPLIT_V", "PACK", "UNPACK")
def parts(m, name):
    shape, count, coding = m.sizes(m.between(2, 4)), m.between(2, 3), m.coding()
    axis = m.between(-len(shape), len(shape) - 1)
    lengths = [m.between(1, 4) for _ in range(count)] if name in ("CONCATENATION", "SPLIT_V") else [2] * count
    shapes = [np.insert(np.delete(shape, axis), axis % len(shape), length) for length in lengths]
    shape[axis] = sum(lengths)
    if name.endswith("PACK"):
        shapes, shape[axis] = [np.delete(shape, axis)] * count, count
    if name in ("CONCATENATION", "PACK"):
        inputs, options = (
            [m.variable(part, **coding) for part in shapes],
            {"values_count": count} if name == "PACK" else {},
        )
        return m.operator(
            name, inputs, [m.like(inputs[0], shape)], f"{name.title()}Options", axis=axis, **options
        )
    x = m.variable(shape, **coding)
    outputs = [m.like(x, part) for part in shapes]
    if name == "UNPACK":
        m.operator(name, [x], outputs, "UnpackOptions", num=count, axis=axis)
    elif name == "SPLIT":
        m.operator(name, [m.ints(axis), x], outputs, "SplitOptions", num_splits=count)
    else:
        lengths[-1] = m.pick([-1, lengths[-1]])
        m.operator(name, [x, m.ints(lengths), m.ints(axis)], outputs, "SplitVOptions", num_splits=count)
    return outputs


@step("SLICE")
def cut(m, name):
    shape = m.sizes(m.between(1, 5))
    x, starts = m.variable(shape), m.rng.integers(shape)
    sizes = m.rng.integers(shape - starts) + 1
    given = np.where(starts + sizes == shape, -1, sizes)
    return m.operator(name, [x, m.ints(starts), m.ints(given)], [m.like(x, sizes)])


@step("STRIDED_SLICE")
def strided_slice(m, name):
    shape = m.sizes(m.between(2, 4))
    x, kept, axes, masks = m.variable(shape), [], [], np.zeros(3, int)
    for axis, size in enumerate(shape):
        length = 0
        while not length:
            start, stop, stride = (
                m.between(-size, size - 1),
                m.between(-size - 2, size + 2),
                m.pick([1, 1, 2, -1, -3]),
            )
            flags = np.array(m.pick([(0, 0, 0), (0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0), (0, 0, 1)]))
            stop, stride = (start + 1, 1) if flags[2] else (stop, stride)
            length = flags[2] or len(
                range(size)[None if flags[0] else start : None if flags[1] else stop : stride]
            )
        axes.append((start, stop, stride))
        kept += [] if flags[2] else [length]
        masks += flags << axis
    options = dict(zip(("begin_mask", "end_mask", "shrink_axis_mask"), masks.tolist(), strict=True))
    return m.operator(
        name, [x, *map(m.ints, np.transpose(axes))], [m.like(x, kept)], "StridedSliceOptions", **options
    )


@step("MIRROR_PAD", types=("int8",))
@step("PAD", "PADV2")
def pad(m, name, x=None):
    x = m.variable(np.add(m.sizes(m.between(1, 4)), 2)) if x is None else x
    amounts = m.rng.integers(3, size=(len(m.shape_of(x)), 2))
    inputs, y = [x, m.ints(amounts)], m.like(x, m.shape_of(x) + amounts.sum(1))
    if name == "MIRROR_PAD":
        return m.operator(name, inputs, [y], "MirrorPadOptions", mode=m.pick(["REFLECT", "SYMMETRIC"]))
    if name == "PADV2":
        inputs.append(m.constant([m.between(-m.half, m.half - 1)], m.dtype, **m.coding_of(x)))
    return m.operator(name, inputs, [y])


@step("GATHER", types=("int8",))
def gather(m, name):
    shape, picks = m.sizes(m.between(2, 3)), m.sizes(2)[: m.between(0, 2)]
    x, axis = m.variable(shape), m.between(0, len(shape) - 1)
    indices = m.input(picks, "int32") if m.pick([0, 1]) else m.ints(m.rng.integers(shape[axis], size=picks))
    m.ranges[m.graph.tensors[indices].name] = (0, shape[axis] - 1)
    y = m.like(x, [*shape[:axis], *picks, *shape[axis + 1 :]])
    return m.operator(name, [x, indices], [y], "GatherOptions", axis=m.pick([axis, axis - len(shape)]))


@step("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", types=("int8",))
def depth_and_space(m, name):
    (rows, height, width, depth), block = m.image(), m.between(2, 3)
    shapes = [[rows, height, width, depth * block**2], [rows, height * block, width * block, depth]]
    source, target = shapes if name == "DEPTH_TO_SPACE" else shapes[::-1]
    x, table = m.variable(source), name.title().replace("_", "") + "Options"
    return m.operator(name, [x], [m.like(x, target)], table, block_size=block)


@step("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", types=("int8",))
def batch_and_space(m, name):
    rows, *steps, depth = m.image(least=5)
    steps = steps[: m.between(1, 2)]
    block, amounts = m.rng.integers(1, 4, len(steps)), m.rng.integers(3, size=(len(steps), 2))
    shapes = [[rows, *(block * steps - amounts.sum(1)), depth], [rows * block.prod(), *steps, depth]]
    source, target = shapes if name == "SPACE_TO_BATCH_ND" else shapes[::-1]
    x = m.variable(source)
    return m.operator(name, [x, m.ints(block), m.ints(amounts)], [m.like(x, target)])


@step("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(m, name, x=None):
    x = m.variable([m.between(1, 5 * m.size) for _ in range(3)], **m.coding(4)) if x is None else x
    (*outer, depth), size, time_major = m.shape_of(x), m.between(1, 12), m.pick([False, True])
    state, coding = [outer[time_major], size], m.coding(1)
    hidden = m.tensor(state, m.dtype, **coding, variable=True)
    cell = m.tensor(state, "int16", 2.0 ** m.between(-15, -9), variable=True)
    first, again = (
        [m.weights(source, [size, count], narrow=False, per_channel=False)[0] for _ in range(4)]
        for source, count in ((x, depth), (hidden, size))
    )
    bias_type, limit = "int32" if m.dtype == "int8" else "int64", 30 * m.half
    biases = [m.constant(m.rng.integers(-limit, limit, size), bias_type, scale=1e-4) for _ in range(4)]
    inputs = [x, *first, *again, None, None, None, *biases, None, None, hidden, cell, None, None, None, None]
    options = {
        "fused_activation_function": "TANH",
        "cell_clip": m.pick([0.0, 10.0, 0.7]),
        "time_major": time_major,
    }
    y = m.tensor([*outer, size], m.dtype, **coding)
    return m.operator(name, inputs, [y], "UnidirectionalSequenceLSTMOptions", **options)


def random_operator(name, dtype, seed, size=1):
    """The model and its outputs."""
    model = RandomModel([seed, *name.encode()], dtype, size)
    outputs = STEPS[name][0](model, name)
    return model, outputs if isinstance(outputs, list) else [outputs]
