"""Small ONNX models, built in a test and compared with ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import intone
from intone.importers.onnx.runtime import float_session
from intone.ir import ops


class Net:
    """`net.Relu(x)` adds a node. An array among its inputs becomes an initializer."""

    def __init__(self, path, opset=17):
        self.path, self.opset, self.dtype = path, opset, np.dtype(np.float32)
        self.rng = np.random.default_rng(0)
        self.inputs, self.nodes, self.initializers, self.shapes = [], [], [], {}

    def input(self, shape, name="x", dtype=None):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.shapes[name] = [dim if isinstance(dim, int) else 1 for dim in shape]
        return name

    def constant(self, data):
        array = np.asarray(data)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def normal(self, *shape):
        return self.rng.normal(size=shape)

    def weights(self, *shape):
        return self.normal(*shape) / np.sqrt(np.prod(shape[1:]))

    def __getattr__(self, op):
        def add(*inputs, name=None, outputs=1, **attributes):
            own = f"{op.lower()}{len(self.nodes)}" if name is None else name
            results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            self.nodes.append(helper.make_node(op, names, results, own, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def conv(self, x, inputs, outputs, size=3, group=1, **attributes):
        weights = self.weights(outputs, inputs // group, size, size)
        attributes.setdefault("pads", [size // 2] * 4)
        return self.Conv(x, weights, self.normal(outputs) / 4, group=group, **attributes)

    def save(self, *outputs):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        results = [helper.make_tensor_value_info(name, kind, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(domain, 1) for domain in domains),
        ]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.path)
        return self.path

    def samples(self, count=24):
        return [
            {name: self.normal(*shape).astype(self.dtype) for name, shape in self.shapes.items()}
            for _ in range(count)
        ]

    def run(self, feed):
        session = float_session(self.path, "the test's model", 1)
        return dict(zip([y.name for y in session.get_outputs()], session.run(None, feed), strict=True))

    def quantize(self, *outputs, samples=None, **options):
        self.calibration = samples or self.samples()
        return intone.quantize(self.save(*outputs), iter(self.calibration), **options)

    def sqnr(self, model, samples=None, backend="reference", saturate=False):
        """Of the worst output, in dB. By default on the calibration samples, so that nothing is clipped."""
        session, original = (
            intone.Session(model, backend=backend, saturate=saturate),
            float_session(self.path, "the test's model", 1),
        )
        power = np.zeros((len(model.outputs), 2))
        for feed in samples or self.calibration:
            for own, want, got in zip(
                power, original.run(None, feed), session.run(feed).values(), strict=True
            ):
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                own += np.square(want, dtype=float).sum(), np.square(want.astype(float) - got).sum()
        return min(10 * np.log10(signal / noise) if noise else np.inf for signal, noise in power)


def residual_network(net, batch="batch"):
    """Every kind of layer that a classifier has. Returns its output."""
    x = net.Relu(net.conv(net.input([batch, 3, 12, 12]), 3, 16, name="stem"))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(net.conv(net.Relu(net.conv(x, 16, 16, name="block/a")), 16, 16, name="block/b"), x))
    main = net.conv(
        net.Clip(net.conv(x, 16, 16, group=16, strides=[2, 2], name="depthwise"), 0.0, 6.0), 16, 24, 1
    )
    x = net.Relu(net.Add(main, net.conv(x, 16, 24, 1, group=2, strides=[2, 2], name="shortcut")))
    return net.Gemm(
        net.Flatten(net.GlobalAveragePool(x)), net.weights(10, 24), net.normal(10) / 8, transB=1, name="head"
    )


def values_of(model, kind):
    return [value for value in model.program.values if isinstance(value.op, kind)]


def products(model):
    return values_of(model, ops.Conv | ops.MatMul)


def assert_same_bits(model, feed, targets=(None,)):
    codes = model.encode(feed)
    expected = intone.Session(model, backend="reference").run_integer(codes)
    for target in targets:
        np.testing.assert_equal(intone.Session(model, target=target).run_integer(codes), expected)
