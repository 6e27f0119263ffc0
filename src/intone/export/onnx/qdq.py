"""The float graph with intone's roundings as QuantizeLinear and DequantizeLinear. Close, not exact.

Toolchains want one scale and one zero point for an activation. Where intone has one for each channel, the
tensor is multiplied and shifted to suit; the weights on both sides absorb that wherever they can.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.errors import IntoneError
from intone.export.onnx import float_ops
from intone.export.onnx.writer import Writer
from intone.export.written import Figures, Written
from intone.graph import AnyNode, Tensor, ops
from intone.ir import Interval
from intone.model import Model
from intone.quantization.plan import Plan, QParams, for_matrix
from intone.quantization.saved_plan import plan_of

_CAVEAT = "QDQ is close to the integer program, not exact: its runtime rescales and rounds in its own way."


def write_qdq(model: Model, original: Path, path: Path, measure: Callable[[], Figures]) -> Written:
    plan = plan_of(model, original)
    if plan.graph.is_quantized:
        raise IntoneError(
            f"{original} came quantized, so intone chose no encodings for it. Give the other toolchain that "
            "file, or use --to onnx for intone's own bits."
        )
    graph = plan.graph
    for node in (node for node in graph.nodes if isinstance(node.op, ops.Recurrent | ops.Suppress)):
        raise IntoneError(
            f'--to qdq cannot write node "{node.name}" ({node.source_op}). Quantize the model up to its '
            "inputs, or use --to onnx."
        )
    builder = _Builder(plan)
    builder.writer.save(path, _CAVEAT, {}, measure())
    return Written([str(path)], notes=[_CAVEAT, *builder.notes()])


@dataclass(frozen=True)
class _Grid:
    """A rounding with one scale and one zero point, for `real * gain + shift`."""

    scale: float
    zero_point: int
    gain: Array
    shift: Array
    low: int
    high: int

    @staticmethod
    def of(rounding: QParams) -> "_Grid":
        scales, zero_points = rounding.encoding.scale, rounding.encoding.zero_point
        limits = np.iinfo(Interval(rounding.low, rounding.high).dtype)
        scale, zero_point = (
            float(scales.max()),
            int(np.clip(np.rint(zero_points.mean()), limits.min, limits.max)),
        )
        shift = channels.compact(np.round(zero_points - zero_point, 6) * scale)
        return _Grid(scale, zero_point, scale / scales, shift, rounding.low, rounding.high)


class _Builder:
    def __init__(self, plan: Plan) -> None:
        self.graph = graph = plan.graph
        self.qparams = {
            x: found for x, found in plan.qparams.items() if _is_short(found) and x not in graph.integers
        }
        self.products = {
            node: x for node, x in plan.weights.items() if x.scales.shape[-1] == 1 and _is_short(x.reads)
        }
        self.writer = writer = Writer(terminal.name for terminal in (*graph.inputs, *graph.outputs))
        self.exact: dict[Tensor, str] = {}
        self.gains: dict[Tensor, Array] = {}  # of the tensors that their producers have multiplied already
        self.rescaled: set[Tensor] = set()
        for x in graph.inputs:
            name = writer.input(x.name, x.dtype, x.shape)
            name = name if x.dtype == "float32" else writer.cast(name, np.float32)
            self.exact[x.tensor] = writer.node("Reshape", name, writer.sizes((1,))) if x.is_scalar else name
        for node in graph.nodes:
            writer.label = node.name
            self.exact[node.output] = self._product(node) if node in self.products else self._float(node)
        for y in graph.outputs:
            name = self.exact.get(y.tensor) or self._read(y.tensor)
            name = writer.node("Reshape", name, writer.sizes(())) if y.is_scalar else name
            writer.output(
                y.name, name if y.dtype == "float32" else writer.cast(name, y.dtype), y.dtype, y.shape
            )

    def notes(self) -> Iterator[str]:
        """What QDQ cannot express of this model."""
        if self.rescaled:
            yield (
                f"It has one scale and one zero point for an activation, so {len(self.rescaled)} of them "
                "pass a float Mul or Add. Quantizing with --no-balance avoids most of those."
            )
        if any(weights.reads.rows for weights in self.products.values()):
            yield "It has no scale for each row, so those products read 16-bit codes."
        kept = [
            n
            for n in self.graph.nodes
            if isinstance(n.op, ops.Gemm | ops.Embedding) and n not in self.products
        ]
        if kept:
            yield (
                f'It has no form for the weights of {len(kept)} of the nodes, from "{kept[0].name}", such as '
                "tables and scales for groups of channels. Those stay in float."
            )
        yield "What intone computes in 32 bits or by tables, such as residual sums and softmax, is float."

    def _reals(self, numbers: Array | float) -> str:
        return self.writer.constant(numbers, np.float32)

    def _on_grid(self, x: Tensor, grid: _Grid) -> str:
        node, name = self.writer.node, self.exact[x]
        gain, dtype = grid.gain / self.gains.get(x, 1), Interval(grid.low, grid.high).dtype
        for op, numbers, is_idle in (("Mul", gain, gain == 1), ("Add", grid.shift, grid.shift == 0)):
            if not is_idle.all():
                name = node(op, name, self._reals(numbers))
                self.rescaled.add(x)
        if (grid.high - grid.low).bit_length() < 8 * dtype.itemsize:
            name = node(
                "Clip",
                name,
                *(self._reals((end - grid.zero_point) * grid.scale) for end in (grid.low, grid.high)),
            )
        encoding = self._reals(grid.scale), self.writer.constant(grid.zero_point, dtype)
        return node("DequantizeLinear", node("QuantizeLinear", name, *encoding), *encoding)

    def _read(self, x: Tensor) -> str:
        """The real numbers, rounded if intone rounds them."""
        if x.data is not None:
            sizes = tuple(1 if n == 1 else dim for n, dim in zip(x.data.shape, x.shape, strict=True))
            name = self._reals(x.data)
            name = (
                name if dims.is_fixed(sizes) else self.writer.slice(name, (0,) * x.rank, sizes, (1,) * x.rank)
            )
            return name if sizes == x.shape else self.writer.node("Expand", name, self.writer.sizes(x.shape))
        if x not in self.qparams or x in self.gains:
            return self.exact[x]
        grid = _Grid.of(self.qparams[x])
        name = self._on_grid(x, grid)
        name = self.writer.node("Sub", name, self._reals(grid.shift)) if grid.shift.any() else name
        return self.writer.node("Mul", name, self._reals(1 / grid.gain)) if (grid.gain != 1).any() else name

    def _absorbed_gain(self, node: AnyNode) -> Array:
        """Where only products read the result, after any ReLU or max pool, weights can apply their gain."""
        passed = [node.output]
        while (user := self.graph.sole_user(passed[-1])) and (
            (isinstance(user.op, ops.Clip) and user.op.is_relu) or isinstance(user.op, ops.MaxPool)
        ):
            passed.append(user.output)
        users, axis = (
            self.graph.users[passed[-1]],
            1 if isinstance(node.op, ops.Conv) else node.output.rank - 1,
        )
        is_output = any(y.tensor is passed[-1] for y in self.graph.outputs)
        if not users or is_output or any(user not in self.products for user in users):
            return np.ones(1)
        gain = _Grid.of(self.products[users[0]].reads).gain
        if channels.axis_of(gain) != axis:
            return np.ones(1)
        self.gains |= dict.fromkeys(passed, gain)
        return gain.ravel()

    def _product(self, node: AnyNode) -> str:
        rounded, write, op = self.products[node], self.writer.node, node.op
        assert isinstance(op, ops.Gemm)
        grid, gain = _Grid.of(rounded.reads), self._absorbed_gain(node)
        x, shift = self._on_grid(node.inputs[0], grid), grid.shift
        if shift.any() and isinstance(op, ops.Conv) and op.window.is_padded:  # padding must mean real zero
            x, shift = write("Sub", x, self._reals(shift)), np.zeros(1)
        surplus = (rounded.codes * for_matrix(shift / grid.scale, rounded.codes)).sum((2, 3)).ravel()
        scale = rounded.scales.ravel() * gain
        bias = self._bias(rounded.bias / rounded.scales.ravel() - surplus, scale)
        dtype = next(
            filter(Interval(rounded.codes.min(), rounded.codes.max()).fits, ("int8", "int16", "int32"))
        )
        weights = self._dequantized(
            op.weights(rounded.codes), dtype, scale / grid.scale, int(isinstance(op, ops.Dense))
        )
        if isinstance(op, ops.Conv):
            return float_ops.write(self.writer, op, [x, weights, bias], node.shapes)
        if node.output.rank == 2:
            return write("Gemm", x, weights, bias)
        return write("Add", write("MatMul", x, weights), bias)

    def _bias(self, sums: Array, scale: Array) -> str:
        """`sums` is the bias at the scale of the sums."""
        if np.abs(sums).max() >= np.iinfo(np.int32).max:
            return self._reals(sums * scale)
        return self._dequantized(np.rint(sums), "int32", scale, 0)

    def _dequantized(self, codes: Array, dtype: str, scale: Array, axis: int) -> str:
        scale = channels.compact(scale)
        scale = scale.reshape(()) if scale.size == 1 else scale
        names = self.writer.constant(codes, dtype), self._reals(scale), self.writer.constant(0 * scale, dtype)
        return self.writer.node("DequantizeLinear", *names, axis=axis)

    def _float(self, node: AnyNode) -> str:
        is_unmasked = isinstance(node.op, ops.Softmax) and node.inputs[1].number == 1
        inputs = node.inputs[:1] if is_unmasked else node.inputs
        return float_ops.write(self.writer, node.op, list(map(self._read, inputs)), node.shapes)


def _is_short(qparams: QParams) -> bool:
    return Interval(qparams.low, qparams.high).dtype.itemsize <= 2
