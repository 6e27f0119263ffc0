"""Seeded random graphs that use their sizes as shapes, values and conditions, at every size.

INTONE_GRAPHS=500 draws that many.
"""

import itertools
import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import intone
from intone.importers.onnx.runtime import float_session

from support.networks import Net, assert_same_bits

SEEDS = range(int(os.environ.get("INTONE_GRAPHS", 60)))
BATCH, LENGTH, WIDTH = 3, 7, 4
END = 2**63 - 1


class SizedGraph:
    """Every tensor is [rows, positions, WIDTH]. Two graphs in three never look at the size of the batch."""

    def __init__(self, net, seed):
        self.net, self.rng, self.uses_batch = net, np.random.default_rng(seed), seed % 3 == 0
        self.input = self.x = net.input(["rows", "positions", WIDTH])
        self.x = net.MatMul(self.x, net.weights(WIDTH, WIDTH))
        steps = [name for name in dir(self) if name.startswith("step_")]
        self.steps = [steps[seed % len(steps)], self.pick(steps), self.pick(steps)]
        for step in self.steps:
            self.x = getattr(self, step)(self.x)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self):
        return self.pick([0, 1]) if self.uses_batch else 1

    def dim(self, x, axis):
        return self.net.Gather(self.net.Shape(x), axis)

    def size(self, depth=2):
        net, number = self.net, self.pick([1, 2, 3, 4])
        if not depth or self.rng.random() < 0.25:
            return self.dim(self.pick([self.input, self.x]), self.axis())
        op, a = self.pick("Add Sub Mul Div Mod Min Max Where Floor".split()), self.size(depth - 1)  # noqa: SIM905
        if op == "Where":
            return net.Where(self.condition(0), a, number)
        if op == "Floor":
            return net.Cast(net.Floor(net.Mul(self.real(a), number / 4)), to=TensorProto.INT64)
        return getattr(net, op)(a, number if op in ("Div", "Mod") else self.pick([number, self.size(0)]))

    def condition(self, depth=1):
        if depth and self.rng.random() < 0.4:
            return getattr(self.net, self.pick(["And", "Or"]))(
                self.condition(0), self.net.Not(self.condition(0))
            )
        return getattr(self.net, self.pick(["Equal", "Less", "Greater"]))(
            self.size(depth), self.pick([1, 2, 3, 5])
        )

    def real(self, size):
        return self.net.Cast(size, to=TensorProto.FLOAT)

    def listed(self, size):
        return self.net.Unsqueeze(size, [0])

    def positions(self, x, axis):
        return self.net.Reshape(
            self.net.Range(0, self.dim(x, axis), 1), [-1, 1, 1] if axis == 0 else [1, -1, 1]
        )

    def branch(self, condition, *nodes):
        def graph(op, *inputs):
            y = f"branch{len(self.net.nodes)}{op}"
            names = [x if isinstance(x, str) else self.net.constant(x) for x in inputs]
            result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
            return helper.make_graph([helper.make_node(op, names, [y])], y, [], [result])

        return self.net.If(condition, then_branch=graph(*nodes[0]), else_branch=graph(*nodes[1]))

    def step_divided(self, x):
        return self.net.Div(x, self.real(self.net.Max(self.size(), 1)))

    def step_rooted(self, x):
        return self.net.Mul(x, self.net.Sqrt(self.real(self.dim(x, self.axis()))))

    def step_shifted(self, x):
        return self.net.Add(x, self.net.Mul(self.real(self.size()), 0.25))

    def step_chosen(self, x):
        return self.net.Where(self.condition(), x, self.net.Neg(x))

    def step_branched(self, x):
        return self.branch(self.condition(), ("Neg", x), ("Relu", x))

    def step_branched_to_other_shapes(self, x):
        return self.branch(self.condition(), ("Slice", x, [0], [1], [1]), ("Identity", x))

    def step_cut(self, x):
        ends = self.pick([([0], [self.pick([2, 4])]), ([-3], [END]), ([0], self.listed(self.size()))])
        return self.net.Slice(x, *ends, [self.axis()], [self.pick([1, 1, 2])])

    def step_started(self, x):
        return self.net.Slice(x, self.listed(self.net.Div(self.size(1), 2)), [END], [self.axis()])

    def step_reversed(self, x):
        return self.net.Slice(x, [-1], [-END], [self.axis()], [self.pick([-1, -2])])

    def step_picked(self, x):
        axis = self.axis()
        return self.net.Gather(x, self.listed(self.net.Mod(self.size(), self.dim(x, axis))), axis=axis)

    def step_picked_apart(self, x):
        """Each element by an index of its own, which counts from the end."""
        ids = self.net.Add(self.positions(x, 1), np.arange(WIDTH))
        ids = self.net.Sub(-1, self.net.Mod(ids, self.dim(x, 1)))
        return self.net.GatherElements(x, self.net.Expand(ids, self.net.Shape(x)), axis=1)

    def step_numbered(self, x):
        ids = self.net.Mod(self.net.Div(self.positions(x, self.axis()), self.pick([1, 2])), 5)
        return self.net.Add(x, self.net.Gather(self.net.normal(5), ids))

    def step_masked(self, x):
        return self.net.Where(self.net.Less(self.positions(x, self.axis()), self.size()), x, 0.5)

    def step_filled(self, x):
        shape = self.net.Concat(
            self.listed(self.dim(x, 0)), self.listed(self.net.Max(self.size(1), 1)), [WIDTH], axis=0
        )
        ones = self.net.ConstantOfShape(shape, value=numpy_helper.from_array(np.ones(1, "f4")))
        return self.net.Concat(ones, x, axis=1)

    def step_tiled(self, x):
        return self.net.Tile(x, [1, 2, 1])

    def step_paired(self, x):
        pairs = self.net.Reshape(x, [0, -1, 2 * WIDTH])
        return self.net.MatMul(pairs, self.net.weights(2 * WIDTH, WIDTH))

    def step_averaged(self, x):
        return self.net.Add(x, self.net.ReduceMean(x, axes=[self.axis()]))

    def step_summed(self, x):
        return self.net.CumSum(x, self.axis(), reverse=self.pick([0, 1]))


def results(net):
    """The original's, for each size at which it gives some."""
    try:
        session, found = float_session(net.path, "the test's model", 1, optimize=False), {}
    except intone.IntoneError:  # its steps fit at no size
        return {}
    for shape in itertools.product(range(1, BATCH + 1), range(1, LENGTH + 1), [WIDTH]):
        feeds = [{"x": net.normal(*shape).astype("f4")} for _ in range(4)]
        try:
            outputs = [session.run(None, feed)[0] for feed in feeds]
        except Exception:  # its errors share no narrower base
            continue
        if outputs[0].size:
            found[shape] = feeds, np.array(outputs)
    return found


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_each_size_follows_the_original_or_is_refused(tmp_path):
    right, refusals, failures = 0, [], []
    for seed in SEEDS:
        graph = SizedGraph(net := Net(tmp_path / "model.onnx"), seed)
        net.save(graph.x)
        expected = results(net)
        rows = f"rows<={BATCH}" if seed % 6 == 0 else "batch"
        # The samples have few of the sizes, so nothing can be right merely because it was seen.
        seen = [shape for shape in expected if shape[:2] in ((1, 4), (1, 6))] or list(expected)[-1:]
        samples = [{"x": 2 * net.normal(*shape).astype("f4")} for shape in seen * 8]  # so that nothing clips
        options = {
            "shapes": {"x": (rows, f"positions<={LENGTH}", WIDTH)},
            "weight_bits": 16,
            "activation_bits": 16,
        }
        try:
            model = intone.quantize(net.path, samples, **options)
        except intone.IntoneError as error:
            refusals += [f"seed {seed}, {graph.steps}: {error}"] * len(expected)
            continue
        session, feed = intone.Session(model, backend="reference", saturate=True), None
        for shape, (feeds, wanted) in expected.items():
            try:
                got = np.array([session.run(feed)[graph.x] for feed in feeds])
            except intone.IntoneError as error:
                refusals.append(f"seed {seed}, {graph.steps}: {error}")
                continue
            feed = feeds[0]
            if got.shape == wanted.shape and np.square(got - wanted).mean() < 0.003 * max(
                np.square(wanted).mean(), 0.01
            ):
                right += 1
            else:
                failures.append(f"seed {seed}, {graph.steps}, at {shape}")
        if feed and seed % 5 == 0:
            assert_same_bits(model, feed)
    assert not failures, "\n".join(failures)
    assert right > 2 * len(refusals), "\n".join(dict.fromkeys(refusals))
