"""Which options hold at a point."""

import dataclasses
from dataclasses import dataclass

from intone.graph import AnyNode, Graph, Tensor, ops
from intone.quantization.options import LayerOptions, Options, RequantizeMode
from intone.quantization.points import QuantPoint

_STORED_BITS = 15  # one under 16, so that rescaling such codes always fits a 32-bit product
_STREAM_BITS = 22  # of what is normalised: a residual stream has channels a thousand times the others' size
_VALUE_BITS = 13  # 16 products of these with 15-bit exponentials fit 32 bits
_SUMS = ops.Gemm | ops.MatMul | ops.Attend


@dataclass(frozen=True)
class QConfig:
    """The options that hold at one point."""

    options: LayerOptions
    bits: int
    is_fixed: bool  # the user chose 8 bits or fewer. Whoever asks for 16 gets at least those.
    mode: RequantizeMode


def readers(graph: Graph, point: QuantPoint) -> list[AnyNode]:
    """The nodes whose options decide a point: its products, or else whatever reads it."""
    return [use.node for use in point.uses] or graph.users[point.tensor]


def qconfig_for(graph: Graph, point: QuantPoint, options: Options) -> QConfig:
    """Of several readers, the one that asks for most bits decides; then one that `layers` names."""

    def rank(names: tuple[str, ...]) -> tuple[int, bool]:
        return options.for_layer(names).activation_bits or 8, bool(options.overrides(names))

    chosen = options.for_layer(max((node.names for node in readers(graph, point)), key=rank, default=()))
    chosen = chosen if point.can_balance or point.per_token else dataclasses.replace(chosen, balance=False)
    given = chosen.activation_bits
    # No product reads a shortcut or a pool's input, so it is wide by default and never under 8 bits.
    bits = (given or 8) if point.uses else max(given or _STORED_BITS, 8)
    of_variables = [use.node for use in point.uses if not isinstance(use.node.op, ops.Gemm)]
    is_normalized = not point.uses and any(
        isinstance(node.op, ops.Normalize) for node in graph.users[point.tensor]
    )
    if is_normalized or (of_variables and not given):
        chosen = dataclasses.replace(chosen, activation_scheme="symmetric")
        bits = _STREAM_BITS if is_normalized else min(map(_operand_bits, of_variables))
    return QConfig(chosen, bits, given is not None and given < 16, output_mode(graph, point.tensor, options))


def _operand_bits(node: AnyNode) -> int:
    """Two variables start as 16-bit words, and get what keeps the sums within 31 bits."""
    if isinstance(node.op, ops.Attend):
        return _VALUE_BITS
    return max(8, min((30 - (node.inputs[0].largest[-1] - 1).bit_length()) // 2 + 1, _STORED_BITS))


def output_mode(graph: Graph, tensor: Tensor, options: Options) -> RequantizeMode:
    """The option `requantize` of the layer whose sums end in this tensor."""
    node = graph.producers.get(tensor)
    while (
        node
        and "requantize" not in options.overrides(node.names)
        and not isinstance(node.op, _SUMS)
        and node.variables
    ):
        node = graph.producers.get(max(node.variables, key=graph.order.__getitem__))
    return options.for_layer(node.names if node else ()).requantize
