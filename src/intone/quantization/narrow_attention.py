"""Which operands of attention can do with 8 bits, at which they multiply twice as fast."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from intone.core import dims
from intone.core.dims import Lengths
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.quantization.sensitivity import Effect

MOST_GROWTH = 1.1  # of the noise: 0.4 dB
_LEAST_SHARE = 1 / 30  # of all products' work; with less, another try takes more time than it can save
_BITS = 8
_ATTENDING = ops.MatMul | ops.Attend


def attention_matters(graph: Graph, lengths: Lengths) -> bool:
    def work(node: AnyNode) -> int:
        if isinstance(node.op, ops.Gemm):
            terms = node.work // math.prod(node.output.largest)
        else:
            (terms,) = dims.resolve(node.inputs[0].shape[-1:], lengths)
        return terms * math.prod(dims.resolve(node.output.shape, lengths))

    if not any(isinstance(node.op, ops.Attend) for node in graph.nodes):
        return False
    own = sum(work(node) for node in graph.nodes if isinstance(node.op, _ATTENDING))
    return own >= _LEAST_SHARE * (
        own + sum(work(node) for node in graph.nodes if isinstance(node.op, ops.Gemm))
    )


def narrowed(effects: Sequence[Effect], graph: Graph) -> dict[Tensor | AnyNode, int]:
    """The products that add the least noise, each with all of its operands, as far as the allowance goes."""
    by_product = defaultdict[AnyNode, list[Effect]](list)
    for effect in effects:
        source = effect.source
        is_operand = source.kind == "input" and all(isinstance(x.op, _ATTENDING) for x in source.nodes)
        if is_operand and source.bits > _BITS and source.tensor in graph.producers:
            by_product[source.node].append(effect)

    def added(group: list[Effect]) -> float:
        return sum(effect.at(_BITS) for effect in group)

    whole = (x for node, x in by_product.items() if len(x) == (1 if isinstance(node.op, ops.Attend) else 2))
    groups, allowed = sorted(whole, key=added), (MOST_GROWTH - 1) * sum(effect.noise for effect in effects)
    totals = zip(groups, itertools.accumulate(map(added, groups)), strict=True)
    return {effect.source.tensor: _BITS for group, total in totals if total <= allowed for effect in group}
