"""Raising to 16 bits what measurably fails in 8.

Errors from different roundings are nearly independent, so their powers add. Each is measured alone, at
the model's outputs, and the largest go first.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from intone.calibrate.executor import Chunk, in_parallel
from intone.calibrate.patches import weight_matrix
from intone.channels import Array
from intone.frontend import Node, Tensor
from intone.plan.decide import Planner
from intone.plan.idle import warn_of_idle_options
from intone.plan.plan import Plan
from intone.plan.simulate import rounded_inputs, simulate, with_weights
from intone.progress import track

log = logging.getLogger(__name__)

Source = Tensor | Node  # of noise: a site, or a product's weights

# Noise as a share of the variance of the worst output.
_FAILING = 10**-2.0  # 20 dB: widen whatever it takes
_REPAIRED = 10**-2.3  # 23 dB: to here, which leaves a margin
_GOOD = 10**-3.0  # 30 dB: in between, widen only the few that cause most of the noise
_FEW = 2
_MOST = 0.7
_SUSPECTS = 6
_WORTHWHILE = 0.8  # a widening that leaves more of the noise than this is undone
_ROUNDS = 3


def make_plan(planner: Planner) -> Plan:
    warn_of_idle_options(planner.graph, planner.sites, planner.options)
    widened: list[Source] = []
    plan = planner.plan()
    total = _total_noise(planner, plan) if _candidates(planner, plan) else 0
    for _ in range(_ROUNDS):
        sources = _candidates(planner, plan)
        if not sources or total <= (_FAILING if widened else _GOOD):
            break
        chosen = _choose(_own_noise(planner, plan, sources, is_failing=total > _FAILING), total)
        # The other layers were fitted to this noise, which matters only if it was large.
        wider = planner.plan(widened + chosen, None if total > _FAILING else plan) if chosen else None
        if wider is None or (left := _total_noise(planner, wider)) > _WORTHWHILE * total:
            break
        plan, total, widened = wider, left, widened + chosen
    names = tuple(_describe(planner, source) for source in widened)
    for name in names:
        log.info("%s: widened to 16 bits", name)
    return dataclasses.replace(plan, widened=names)


def _candidates(planner: Planner, plan: Plan) -> list[Source]:
    """What has 8 bits that the user did not ask for."""
    free = (x for x, wish in planner.wishes.items() if not wish.is_given and x not in planner.exact_inputs)
    unset = (node for node in plan.weights if planner.options.for_layer(node.names).weight_bits is None)
    return [
        *(x for x in free if plan.roundings[x].bits <= 8),
        *(n for n in unset if plan.weights[n].bits <= 8),
    ]


def _choose(noise: Mapping[Source, float], total: float) -> list[Source]:
    ranked = sorted(noise, key=lambda source: -noise[source])
    left = np.cumsum([0, *(noise[source] for source in reversed(ranked))])[::-1]  # after widening so many
    floor = max(total - left[0], 0)  # from widths that the user chose, or from errors that do not add up
    if floor > 3 * left[0] and left[0] < _FAILING:
        return []
    count = int(np.argmax(left <= max(_REPAIRED, left[0] / 100))) if left[0] > _FAILING else 0
    while left[count] > _GOOD:
        steps = range(1, min(_FEW, len(ranked) - count) + 1)
        more = next((n for n in steps if left[count] - left[count + n] >= _MOST * (left[count] + floor)), 0)
        if not more:
            break
        count += more
    return ranked[:count]


def _errors(expected: Chunk, actual: Chunk, outputs: Sequence[Tensor]) -> Array:
    return np.array([np.square(actual[y] - expected[y], dtype=np.float64).sum() for y in outputs])


def _worst(planner: Planner, errors: Array) -> Array:
    """From squared errors [..., outputs] to the largest share of an output's variance."""
    expected = planner.statistics.expected.values()
    power = np.array(
        [y.size * (y.var(dtype=np.float64) or np.square(y, dtype=np.float64).mean()) for y in expected]
    )
    return np.asarray((errors / np.where(power > 0, power, np.inf)).max(-1, initial=0))


def _total_noise(planner: Planner, plan: Plan) -> float:
    nodes = [
        with_weights(node, plan.weights[node]) if node in plan.weights else node
        for node in planner.graph.nodes
    ]
    expected, samples = planner.statistics.expected, planner.samples

    def run(chunk: Chunk) -> Chunk:
        return simulate(planner.run, nodes, plan.roundings, rounded_inputs(chunk, plan.roundings), expected)

    results = list(in_parallel(run, samples.chunks(planner.statistics.probed)))
    actual = {y: np.concatenate([result[y] for result in results]) for y in expected}
    return float(_worst(planner, _errors(expected, actual, list(expected))))


def _own_noise(
    planner: Planner, plan: Plan, sources: Sequence[Source], is_failing: bool
) -> dict[Source, float]:
    """Of each source in an otherwise float model. Only what comes after it is run again.

    This is slow for a large model, so unless that is failing, the first samples pick the suspects.
    """
    graph, outputs, samples = planner.graph, list(planner.statistics.expected), planner.samples
    position = {node.output: index for index, node in enumerate(graph.nodes)}
    rounded = {node: _alone(planner, plan, node) for node in sources if isinstance(node, Node)}
    total, seen = np.zeros((len(sources), len(outputs))), np.zeros((len(sources), 1))
    suspects = np.arange(len(sources))
    for part in track(samples.parts(planner.statistics.probed), "Measuring each layer"):
        exact = simulate(planner.run, graph.nodes, {}, samples.take(part), graph.users)

        def measure(source: Source, exact: Chunk = exact) -> Array:
            if isinstance(source, Node):
                tensor, changed = source.output, planner.run.run(rounded[source], exact)
            else:
                tensor, changed = source, plan.roundings[source].apply(exact[source])
            later = graph.nodes[position.get(tensor, -1) + 1 :]
            return _errors(
                exact, simulate(planner.run, later, {}, {**exact, tensor: changed}, outputs), outputs
            )

        total[suspects] += list(in_parallel(measure, [sources[index] for index in suspects.tolist()]))
        seen[suspects] += len(part)
        if not is_failing:
            suspects = np.argsort(-_worst(planner, total / seen), kind="stable")[:_SUSPECTS]
    return dict(
        zip(sources, _worst(planner, total / seen * len(planner.statistics.probed)).tolist(), strict=True)
    )


def _alone(planner: Planner, plan: Plan, node: Node) -> Node:
    """The product with its rounded weights, and a bias that corrects for those alone."""
    weights = plan.weights[node]
    error = weight_matrix(node) - weight_matrix(with_weights(node, weights))
    shift = (
        (error * planner.statistics.means[node].reshape(len(error), 1, *error.shape[2:])).sum((2, 3)).ravel()
    )
    corrects = planner.options.for_layer(node.names).bias_correction != "none"
    return with_weights(node, dataclasses.replace(weights, bias=node.inputs[2].constant + shift * corrects))


def _describe(planner: Planner, source: Source) -> str:
    if isinstance(source, Node):
        return f'weights of "{source.name}"'
    readers = ", ".join(f'"{use.node.name}"' for use in planner.sites[source].uses)
    return f'tensor "{source.name}", read by {readers}' if source.name else f"input of {readers}"
