"""A language model's plan as a program.

Each tensor is a value and its *step*, the real number that one code stands for. Steps go into the weights'
scales and the norms' gains, so that every layer has the same operators and shares its kernels.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from intone.core import dims
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.core.language import Language
from intone.graph.decoder import ACTIVATIONS, Activation, Attention, Norm, Perceptron
from intone.ir import Operator, Origin, Program, Value, ops
from intone.ir.ops.attention import SCORE_BITS, VALUE_BITS
from intone.ir.ops.block_float import LIMIT, MOST_CODE
from intone.ir.ops.norm import MOST_EPSILON
from intone.model import Model, Port
from intone.model.signature import INPUTS, LOGIT_BITS, OUTPUT
from intone.quantization.language.plan import Block, DecoderPlan, Matrix

_PIECE = 128  # tokens of one run: enough to share the unpacking of weights, and few enough for the cache
_TURN_BITS = 24  # of a sine's fraction
_KEY_BITS = 8  # that keys have beyond 16 until they have turned
_GATE_BITS = 16  # of a gate's fraction
_CURVED = 16  # beyond this an activation is 0 or its input, within a code
_CURVE_BITS = 10  # of a gate, between two entries of that table
_PRODUCT_BITS = 24  # that the product of a gate and `up` drops


class _Coded(NamedTuple):
    value: Value
    step: float  # of a balanced input, `x / balance`


def lower_decoder(plan: DecoderPlan, language: Language) -> Model:
    piece, vocabulary = min(_PIECE, plan.context), len(plan.embedding.scales)
    tokens, outputs = dims.symbol("tokens", piece), dims.symbol("outputs", piece)
    sizes = zip(INPUTS, (tokens, tokens, outputs), (vocabulary, plan.context, piece), strict=True)
    ids, positions, wanted = (Value(ops.Input(name, (dim,), 0, count - 1)) for name, dim, count in sizes)
    build = _Builder(plan, positions)
    stream = build.embedded(ids)
    for index, block in enumerate(plan.blocks):
        stream = build.block(stream, block, f"layers.{index // 2}")
    logits = build.head(Value(ops.Gather(0), stream, wanted, origin=Origin("head")))
    program = Program.computing({OUTPUT: logits}, [ids, positions, wanted])
    return Model(
        Program(program.values, program.outputs, typical={"tokens": 1, "outputs": 1}),
        tuple(Port(name, "int64", x.shape, None, Encoding(1.0)) for name, x in program.inputs.items()),
        (Port(OUTPUT, "float32", logits.shape, None, Encoding(2.0**-LOGIT_BITS)),),
        language=language,
    )


class _Builder:
    def __init__(self, plan: DecoderPlan, positions: Value) -> None:
        self._plan, self._positions, self._step = plan, positions, plan.reach / LIMIT
        self._origin = Origin("embedding")
        self._turns: dict[bytes, tuple[Value, Value]] = {}

    def embedded(self, ids: Value) -> Value:
        weights, shift = _weights(self._plan.embedding, 1 / self._step)
        x = self._emit(ops.BlockGather(weights, min(shift, 62)), ids)
        if self._plan.positions is None:
            return x
        table = _numbers(self._plan.positions / self._step)
        return self._narrowed(self._emit(ops.Add(), x, self._emit(ops.Gather(0), table, self._positions)))

    def block(self, stream: Value, block: Block, layer: str) -> Value:
        original = block.original
        self._origin = Origin(f"{layer}.{type(original).__name__.lower()}")
        x = self._normalized(stream, original.norm, block.first[0])
        if isinstance(original, Attention):
            hidden = self._attention(x, original, block)
        else:
            hidden = self._perceptron(x, original, block)
        return self._narrowed(self._emit(ops.Add(), stream, self._linear(hidden, block.last, self._step)))

    def head(self, stream: Value) -> Value:
        self._origin, head = Origin("head"), self._plan.head
        return self._linear(self._normalized(stream, self._plan.norm, head), head, 2.0**-LOGIT_BITS)

    def _attention(self, x: _Coded, attention: Attention, block: Block) -> _Coded:
        (query, key, value), size = block.first, attention.head_size
        group = len(query.scales) // len(key.scales)
        if attention.key_norm:
            reach = np.abs(attention.key_norm.gain.astype(np.float64))[None] * math.sqrt(size) + 1e-20
        else:
            reach = _reach(key).reshape(-1, size)
        if attention.frequencies is not None:  # channels that turn together share a step
            reach = np.tile(np.hypot(*np.split(reach, 2, 1)), 2)
        key_steps = reach / MOST_CODE
        query_steps = 2.0**-SCORE_BITS / (key_steps * attention.scale * math.log2(math.e))
        query_steps = query_steps if attention.key_norm else query_steps.repeat(group, 0)
        queries = self._heads(x, query, attention.query_norm, query_steps)
        keys = self._heads(x, key, attention.key_norm, key_steps / 2**_KEY_BITS)
        queries = self._turned(queries, attention.frequencies, 0, LIMIT)
        keys = self._turned(keys, attention.frequencies, _KEY_BITS, MOST_CODE)

        balance = block.last.balance.reshape(-1, group, size)[:, 0].ravel()
        step = float((_reach(value) / balance).max()) / MOST_CODE
        values = self._narrowed(self._linear(x, value, step * balance), 0, MOST_CODE)
        context, at = self._plan.context, self._positions
        keys = self._emit(ops.Cache(context, "keys"), keys, at)
        values = self._emit(ops.Cache(context, "values"), self._split(values, size), at)
        mixed = self._emit(
            ops.Attention(min(attention.window or context, context)), queries, keys, values, at
        )
        return _Coded(self._split(mixed), step / 2**VALUE_BITS)

    def _heads(self, x: _Coded, matrix: Matrix, norm: Norm | None, steps: Array) -> Value:
        """[tokens, heads, size]. With a norm, all heads have the same steps."""
        if norm is None:
            return self._split(self._linear(x, matrix, steps.ravel()), steps.shape[1])
        step = float(_reach(matrix).max()) / LIMIT
        heads = self._split(self._linear(x, matrix, step), steps.shape[1])
        return self._emit(_normalize(norm, step, steps[0]), heads)

    def _turned(self, x: Value, frequencies: Array | None, shift: int, limit: int) -> Value:
        """Rotary positions: each half of a head gets a share of the other."""
        if frequencies is None:
            return self._narrowed(x, shift, limit)
        half, (cos, sin) = len(frequencies), self._turn(frequencies)
        halves = self._split(x, 2, half)
        swapped = self._emit(ops.Slice((0, 0, 1, 0), halves.shape, (1, 1, -1, 1)), halves)
        turned = self._emit(
            ops.Add(), self._emit(ops.Mul(), halves, cos), self._emit(ops.Mul(), swapped, sin)
        )
        return self._split(self._narrowed(turned, _TURN_BITS + shift, limit), 2 * half)

    def _turn(self, frequencies: Array) -> tuple[Value, Value]:
        """Each token's cosines, and its sines with a sign for each half. Layers share them."""
        if (key := frequencies.tobytes()) not in self._turns:
            angles = np.arange(self._plan.context).reshape(-1, 1, 1, 1) * frequencies.astype(np.float64)
            tables = (_numbers(function(angles) * 2**_TURN_BITS) for function in (np.cos, np.sin))
            cos, sin = (self._emit(ops.Gather(0), table, self._positions) for table in tables)
            self._turns[key] = cos, self._emit(ops.Mul(), sin, ops.constant([[-1], [1]], 4))
        return self._turns[key]

    def _perceptron(self, x: _Coded, perceptron: Perceptron, block: Block) -> _Coded:
        gate = self._activated(self._linear(x, block.first[0], 2.0**-_GATE_BITS), perceptron.activation)
        if not perceptron.up:
            return _Coded(gate, 2.0**-_GATE_BITS)
        # Neither `up` nor the product can saturate.
        finer, up, balance = 2 ** (_PRODUCT_BITS - _GATE_BITS), block.first[1], block.last.balance
        step = float((np.maximum(_reach(block.first[0]), finer) * _reach(up) / balance).max()) / LIMIT
        product = self._emit(ops.Mul(), gate, self._linear(x, up, step * balance / finer))
        return _Coded(self._narrowed(product, _PRODUCT_BITS), step)

    def _activated(self, x: Value, activation: Activation) -> Value:
        """A table with interpolation near zero, and a straight line above it."""
        edge = _CURVED << _GATE_BITS
        points = np.arange(-edge, edge + (2 << _CURVE_BITS), 1 << _CURVE_BITS) / 2**_GATE_BITS
        table = np.rint(ACTIVATIONS[activation](points) * 2**_GATE_BITS).astype(np.int32)
        index = self._emit(_requantize(-edge, edge, -edge, 0, 2 * edge), x)
        above = self._emit(_requantize(edge, LIMIT - edge, edge, 0, LIMIT), x)
        return self._emit(ops.Add(), self._emit(ops.Lookup(table, _CURVE_BITS), index), above)

    def _normalized(self, stream: Value, norm: Norm, reader: Matrix) -> _Coded:
        largest = float(np.abs(norm.gain.astype(np.float64) / reader.balance).max()) + 1e-20
        step = largest * math.sqrt(len(norm.gain)) / 2**29
        return _Coded(self._emit(_normalize(norm, self._step, step * reader.balance), stream), step)

    def _linear(self, x: _Coded, matrix: Matrix, steps: Array | float) -> Value:
        weights, shift = _weights(matrix, x.step / steps)
        budget = (2**31 - 1) // weights.largest - weights.depth
        y = self._emit(ops.BlockMatMul(weights, min(shift - 32, 62), budget), x.value)
        if matrix.bias is None:
            return y
        return self._narrowed(
            self._emit(ops.Add(), y, _numbers(matrix.bias.astype(np.float64)[None] / steps))
        )

    def _narrowed(self, x: Value, shift: int = 0, limit: int = LIMIT) -> Value:
        return self._emit(_requantize(x.range.least, x.range.most, 0, shift, limit), x)

    def _split(self, x: Value, *sizes: int) -> Value:
        """Another shape for each token, whose first axis takes what these leave."""
        first = dims.capacity(x.shape[1:]) // math.prod(sizes)
        return self._emit(ops.Reshape((x.shape[0], first, *sizes)), x)

    def _emit(self, op: Operator, *inputs: Value) -> Value:
        return Value(op, *inputs, origin=self._origin)


def _reach(matrix: Matrix) -> Array:
    assert matrix.reach is not None
    return matrix.reach


def _numbers(reals: Array) -> Value:
    return ops.constant(np.clip(np.rint(reals), -LIMIT, LIMIT).astype(np.int32))


def _requantize(*numbers: ArrayLike) -> ops.Requantize:
    """From its clamp, its origin, its shift, and the limit of its result."""
    lo, hi, origin, shift, limit = map(np.array, numbers)
    return ops.Requantize(lo, hi, origin, np.array(1), np.array(0), shift, np.array(0), -limit, limit)


def _weights(matrix: Matrix, factors: Array | float) -> tuple[ops.BlockWeights, int]:
    """With integer scales, and the bits of fraction that those have."""
    scales = matrix.scales * factors
    shift = 31 - math.frexp(scales.max())[1]
    whole = np.minimum(np.rint(np.ldexp(scales, shift)), 2**31 - 1).astype(np.int32)
    return ops.BlockWeights(matrix.codes, matrix.multipliers, whole, matrix.bits, len(matrix.balance)), shift


def _normalize(norm: Norm, step: float, steps: Array) -> ops.Normalize:
    """From codes with one step to codes with a step for each channel."""
    width = len(norm.gain)
    gains = np.rint(norm.gain.astype(np.float64) * math.sqrt(width) / steps).astype(np.int64)
    return ops.Normalize(gains, min(round(norm.epsilon * width / step**2), MOST_EPSILON), norm.is_centred)
