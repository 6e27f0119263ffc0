"""Random float graphs with odd shapes and attributes. ONNX Runtime runs each as it grows."""

import numpy as np
from onnx import TensorProto

FLOAT, INT = TensorProto.FLOAT, TensorProto.INT64
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners")
# Each is a kind of step and the operators that it can take.
KINDS = {
    "unary": "Sigmoid Tanh Erf Gelu HardSigmoid HardSwish LeakyRelu Elu Softplus Mish Selu Celu Softsign Sin "
    "Cos Atan Asinh Abs Neg Relu Identity Dropout",
    "growing": "Exp Sinh Cosh",
    "steep": "Log Sqrt Reciprocal Pow Div ReduceLogSum",
    "binary": "Add Sub Mul Sum Mean Max Min PRelu",
    "conv": "Conv ConvTranspose Conv ConvTranspose Conv ConvTranspose Conv",
    "dense": "MatMul Gemm",
    "pool": "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool",
    "reduce": "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp "
    "ReduceProd",
    "along": "Softmax LogSoftmax LpNormalization CumSum TopK Clip",
    "norm": "InstanceNormalization GroupNormalization LayerNormalization BatchNormalization LRN "
    "MeanVarianceNormalization",
    "resize": "Resize Resize Resize Resize",
    "move": "Transpose Slice Split Concat Tile Expand Pad Pad Trilu Squeeze DepthToSpace SpaceToDepth",
    "gather": "Gather GatherElements GatherND",
    "logic": "Equal Less Greater LessOrEqual GreaterOrEqual Not And Or Xor IsNaN",
    "whole": "Floor Ceil Round Sign Mod Div ArgMax ArgMin CastLike ThresholdedRelu Shrink",
    "recurrent": "LSTM GRU RNN",
}
STEPS = [(kind, op) for kind, names in KINDS.items() for op in names.split()]
LENGTH = 7
DECK = 3  # of a graph's steps come in turn, so that a few dozen graphs have every operator


class RandomGraph:
    """Tensors have a batch, channels and 1 to 3 axes of space.

    What jumps, such as a comparison or Floor, reads the integer input, since rounding could tip a real.
    """

    def __init__(self, net, seed):
        self.net, self.rng = net, np.random.default_rng(seed)
        shape = (1, *self.numbers(2, 7, self.pick([2, 3, 3, 3, 4])))
        x, self.n = net.input(["batch", *shape[1:]]), net.input(["batch", 5], "n", np.int64)
        self.samples = [
            {"x": self.rng.normal(size=shape).astype("f4"), "n": self.rng.integers(-9, 10, (1, 5))}
            for _ in range(8)
        ]
        self.tensors = {x: shape}
        steps = [STEPS[(seed * DECK + i) % len(STEPS)] for i in range(DECK)]
        steps += [self.pick(STEPS) for _ in range(LENGTH - DECK)]
        for index in self.rng.permutation(LENGTH):
            kind, op = steps[index]
            x = self.tamed(getattr(self, kind)(op, x, self.tensors[x]))
        self.outputs = [x]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def numbers(self, least, most, count):
        return self.rng.integers(least, most + 1, count).tolist()

    def apply(self, op, *inputs, **attributes):
        return getattr(self.net, op)(*inputs, **attributes)

    def tamed(self, y):
        """Of a moderate size and spread, as training leaves a layer's outputs."""
        self.net.save(y)
        values = np.array([self.net.run(feed)[y] for feed in self.samples[:3]])
        shape, spread = values.shape[1:], values.std()
        if spread <= max(abs(values.mean()), 1) / 20:  # next to nothing is left of the input
            y, spread = self.net.Add(y, self.net.normal(*shape)), 1.0
        if not 0.4 < spread < 2 or abs(values.mean()) > 2:
            y = self.net.Div(self.net.Sub(y, values.mean()), spread)
        if max(shape) > 9:
            y = self.net.Slice(y, [0] * (len(shape) - 1), [9] * (len(shape) - 1), list(range(1, len(shape))))
        self.tensors[y] = tuple(min(size, 9) for size in shape)
        return y

    def widened(self, x, shape, least):
        """With every axis but the batch at least so long."""
        lacks = [0, *(max(least - size, 0) for size in shape[1:])]
        if any(lacks):
            x = self.net.Pad(x, [0] * len(shape) + lacks)
            x = self.net.Add(x, self.net.normal(*np.add(shape, lacks)))
        return x, tuple(np.add(shape, lacks).tolist())

    def other(self, shape):
        """A variable or a constant that broadcasts to the shape."""
        fitting = [
            y
            for y, own in self.tensors.items()
            if len(own) == len(shape) and all(n in (1, m) for n, m in zip(own, shape, strict=True))
        ]
        if fitting and self.rng.random() < 0.7:
            return self.pick([self.net.Sin, self.net.Sigmoid])(self.pick(fitting))
        return self.net.normal(*(self.pick([1, size]) for size in shape))

    def unary(self, op, x, shape):
        return self.apply(op, x)

    def growing(self, op, x, shape):
        return self.apply(op, self.net.Clip(x, -3.0, 3.0))

    def steep(self, op, x, shape):
        positive = self.net.Add(self.pick([self.net.Abs, self.net.Softplus])(x), self.pick([0.3, 1.0]))
        if op == "Pow":
            return self.net.Pow(positive, self.pick([-1.5, 0.3, 2.0, 2.5]))
        if op == "ReduceLogSum":
            return self.net.ReduceLogSum(positive, [-1])
        return self.net.Div(self.other(shape), positive) if op == "Div" else self.apply(op, positive)

    def binary(self, op, x, shape):
        return self.apply(op, x, self.other(shape))

    def conv(self, op, x, shape):
        rank, group = len(shape) - 2, self.pick([1, 1, shape[1]])
        kernel, outputs, window = self.numbers(1, 3, rank), self.pick([1, 2, 3]), {}
        window["strides"], mode = (
            self.numbers(1, 3, rank),
            self.pick(["NOTSET"] * 3 + ["SAME_UPPER", "SAME_LOWER"]),
        )
        if mode == "NOTSET":
            window["dilations"] = self.numbers(1, 2, rank)
            reach = [(k - 1) * d for k, d in zip(kernel, window["dilations"], strict=True)]
            window["pads"] = [n // 2 for n in reach] + [(n + 1) // 2 for n in reach]
        if op == "ConvTranspose" and mode == "NOTSET":
            window["pads"] = [self.pick([0, n]) for n in window["pads"]]
            window["output_padding"] = [int(self.rng.integers(n)) for n in window["strides"]]
        sizes = (group * outputs, shape[1] // group) if op == "Conv" else (shape[1], outputs)
        weights, bias = self.net.weights(*sizes, *kernel), self.net.normal(group * outputs) / 4
        return self.apply(op, x, weights, bias, group=group, auto_pad=mode, **window)

    def dense(self, op, x, shape):
        if op == "MatMul":
            return self.net.MatMul(x, self.net.weights(shape[-1], 5))
        y = self.net.Gemm(self.net.Flatten(x), self.net.weights(15, np.prod(shape[1:])), transB=1, alpha=0.7)
        return self.net.Reshape(y, [0, 3, 5])

    def pool(self, op, x, shape):
        if op.startswith("Global"):
            return self.net.Sub(x, self.net.Mul(self.apply(op, x), 0.1))
        (x, shape), rank = self.widened(x, shape, 3), len(shape) - 2
        kernel = self.numbers(2, 3, rank)
        flags = {"ceil_mode": self.pick([0, 1])} if op != "LpPool" else {"p": self.pick([1, 2, 3])}
        flags |= {"count_include_pad": self.pick([0, 1])} if op == "AveragePool" else {}
        strides, pads = self.numbers(1, 2, rank), self.numbers(0, 1, 2 * rank)
        return self.apply(op, x, kernel_shape=kernel, strides=strides, pads=pads, **flags)

    def reduce(self, op, x, shape):
        axes = [int(self.rng.integers(1, len(shape))) - self.pick([0, len(shape)])]
        x = self.net.Add(self.net.Sigmoid(x), 0.5) if op == "ReduceProd" else x
        return self.net.Unsqueeze(self.apply(op, x, axes, keepdims=0), axes)

    def along(self, op, x, shape):
        axis = int(self.rng.integers(1, len(shape)))
        if op == "CumSum":
            return self.net.CumSum(
                x, axis, reverse=self.pick([0, 1]), exclusive=self.pick([0, shape[axis] > 1]) * 1
            )
        if op == "TopK":
            return self.net.TopK(
                x, [(shape[axis] + 1) // 2], axis=axis, largest=self.pick([0, 1]), outputs=2
            )[0]
        if op == "LpNormalization":
            x = self.net.Add(self.net.Abs(self.widened(x, shape, 2)[0]), 0.3)
            return self.net.LpNormalization(x, axis=axis, p=self.pick([1, 2]))
        return self.net.Clip(x, -0.71, 1.3) if op == "Clip" else self.apply(op, x, axis=axis)

    def norm(self, op, x, shape):
        x, shape = self.widened(x, shape, 3)
        count = shape[-1 if op == "LayerNormalization" else 1]
        gain, offset = 1 + self.net.normal(count) / 3, self.net.normal(count) / 3
        match op:
            case "LRN":
                y = self.net.LRN(self.net.Reshape(x, [0, 0, 1, -1]), size=3, alpha=0.4, beta=0.6)
                return self.net.Reshape(y, [0, *shape[1:]])
            case "MeanVarianceNormalization":
                x = self.net.Add(x, self.net.normal(*shape))
                return self.apply(op, x, axes=list(range(1, len(shape))))
            case "BatchNormalization":
                return self.apply(op, x, gain, offset, offset, np.abs(gain) + 0.2)
            case "GroupNormalization":
                groups = self.pick([n for n in range(1, count + 1) if count % n == 0])
                return self.apply(op, x, gain, offset, num_groups=groups, epsilon=0.05)
        return self.apply(op, x, gain, offset, epsilon=0.05)

    def resize(self, op, x, shape):
        mode = self.pick(["nearest", "linear", "cubic"][: 3 if len(shape) == 4 else 2])
        attributes = {"mode": mode, "coordinate_transformation_mode": self.pick(COORDINATES)}
        attributes["nearest_mode"] = self.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
        x, shape = self.widened(x, shape, 2)
        if mode == "nearest" or self.pick([0, 1]):  # scales that float32 holds, so that ties are sure
            scales = [1.0, 1.0, *(self.pick([0.5, 2.0, 4.0]) for _ in shape[2:])]
            return self.net.Resize(x, "", scales, **attributes)
        return self.net.Resize(x, "", [1.0, 1.0, *self.rng.uniform(1.5, 2.5, len(shape) - 2)], **attributes)

    def move(self, op, x, shape):
        net, rank, axis = self.net, len(shape), int(self.rng.integers(1, len(shape)))
        match op:
            case "Transpose":
                return net.Transpose(x, perm=[0, *(1 + self.rng.permutation(rank - 1)).tolist()])
            case "Slice":
                return net.Slice(x, *self.pick([([0], [99], [axis], [2]), ([-1], [-99], [axis], [-2])]))
            case "Split":
                return self.pick(net.Split(self.widened(x, shape, 2)[0], axis=axis, num_outputs=2, outputs=2))
            case "Concat":
                return net.Concat(net.Mul(net.Tanh(x), 3.0), x, axis=axis)
            case "Tile":
                return net.Tile(x, [1, *self.numbers(1, 2, rank - 1)])
            case "Expand":
                return net.Expand(net.Slice(x, [0], [1], [axis]), [1, *shape[1:]])
            case "Pad":
                x, mode = self.widened(x, shape, 3)[0], self.pick(["constant", "reflect", "edge", "wrap"])
                return net.Pad(
                    x, [0, *self.numbers(0, 2, rank - 1), 0, *self.numbers(0, 2, rank - 1)], 0.4, mode=mode
                )
            case "Trilu":
                upper = self.pick([0, 1])
                return net.Trilu(x, self.pick([0, 1 - 2 * upper]), upper=upper)
            case "Squeeze":
                return net.Squeeze(net.Unsqueeze(x, [axis]), [axis])
        image = net.Reshape(x, [0, 0, shape[2], -1])
        if op == "SpaceToDepth":
            return net.SpaceToDepth(net.Tile(image, [1, 1, 2, 2]), blocksize=2)
        image = net.Concat(image, net.Sin(image), net.Neg(image), net.Relu(image), axis=1)
        return net.DepthToSpace(image, blocksize=2, mode=self.pick(["DCR", "CRD"]))

    def gather(self, op, x, shape):
        net, axis = self.net, int(self.rng.integers(1, len(shape)))
        if op == "Gather":
            return net.Gather(x, self.numbers(-shape[axis], shape[axis] - 1, 3), axis=axis)
        if op == "GatherND":
            return net.GatherND(x, net.Unsqueeze(net.Mod(self.n, shape[1], fmod=1), [2]), batch_dims=1)
        spread = net.Reshape(
            net.Mod(self.n, shape[axis]), [0, *(5 if i == axis else 1 for i in range(1, len(shape)))]
        )
        sizes = [1, *(1 if i == axis else shape[i] for i in range(1, len(shape)))]
        indices = net.Mod(net.Add(spread, self.rng.integers(0, 4, sizes)), shape[axis])
        return net.GatherElements(x, indices, axis=axis)

    def integers(self, shape):
        """Some of the integer input's, along the last axis."""
        picks = self.net.Gather(self.n, self.numbers(0, 4, shape[-1] + 1), axis=1)
        return self.net.Reshape(self.net.Slice(picks, [1], [99], [1]), [0, *[1] * (len(shape) - 2), -1])

    def logic(self, op, x, shape):
        net, a, b = self.net, self.integers(shape), self.integers(shape)
        if op in ("And", "Or", "Xor"):
            test = self.apply(op, net.Less(a, 2), net.Greater(b, -3))
        elif op in ("Not", "IsNaN"):
            test = net.Not(net.Less(a, b) if op == "Not" else net.IsNaN(x))
        else:
            test = self.apply(op, a, b)
        return net.Where(test, x, self.other(shape))

    def whole(self, op, x, shape):
        net, a = self.net, self.integers(shape)
        if op in ("Mod", "Div"):
            y = self.apply(op, a, self.pick([-4, 3, net.Add(net.Mul(self.integers(shape), 2), 1)]))
        elif op in ("ArgMax", "ArgMin"):
            y = self.apply(op, a, axis=-1, select_last_index=self.pick([0, 1]))
        elif op == "CastLike":
            y = net.Cast(net.Mul(net.CastLike(a, x), 0.75), to=INT)
        else:
            y = self.apply(op, net.Mul(net.Cast(a, to=FLOAT), self.pick([0.25, 0.5, 0.375])))
        return net.Add(x, net.Mul(net.Cast(y, to=FLOAT), 0.3))

    def recurrent(self, op, x, shape):
        net, gates, direction = (
            self.net,
            {"LSTM": 4, "GRU": 3, "RNN": 1}[op],
            self.pick(["forward", "reverse"]),
        )
        steps = net.Transpose(net.Reshape(x, [0, 0, -1]), perm=[2, 0, 1])
        weights = net.weights(gates * 3, shape[1])[None], net.weights(gates * 3, 3)[None] / 2
        y = self.apply(op, net.Slice(steps, [0], [9]), *weights, hidden_size=3, direction=direction)
        return net.Transpose(net.Squeeze(y, [1]), perm=[1, 2, 0])
