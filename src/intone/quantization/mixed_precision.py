"""Raising to 16 bits what measurably fails in 8.

Errors from different roundings are nearly independent, so their powers add. Each is measured alone, at
the model's outputs, and the largest go first.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.graph import AnyNode, Node, Tensor, ops
from intone.graph.executor import Chunk, in_parallel
from intone.quantization.calibration.sample_set import Part
from intone.quantization.plan import Plan
from intone.quantization.planner import Planner
from intone.quantization.simulate import Simulation, with_weights
from intone.quantization.unused_options import warn_of_unused_options

log = logging.getLogger(__name__)

Source = Tensor | AnyNode  # of noise: a point, or a product's weights

# Noise as a share of the variance of the worst output.
_FAILING = 10**-2.0  # 20 dB: widen whatever it takes
_REPAIRED = 10**-2.3  # 23 dB: to here, which leaves a margin
_GOOD = 10**-3.0  # 30 dB: in between, widen only the few that cause most of the noise
_FEW = 2
_MOST = 0.7
_SUSPECTS = 6
_SCREENING = 16  # one in so many of the probes, at least, picks them
_WORTHWHILE = 0.8  # a widening that leaves more of the noise than this is undone
_MADE_UP = 2  # sources with so many times the whole plan's noise are corrected for by later layers
_LEAST_WITNESSES = (
    4  # probes that share the noise. With fewer, as in a sparse detector, luck decides its sum.
)
_MORE_PROBES = 64
_ROUNDS = 3
_BANDS = 8  # of lengths
_UNSEEN = 0.8  # the weights were fitted to the splices, so new inputs of those lengths fare worse
_MOST_FOR_LENGTHS = 1 / 3  # of the candidates


def make_plan(planner: Planner) -> Plan:
    warn_of_unused_options(planner.graph, planner.points, planner.options)
    widened: list[Source] = []
    plan = planner.plan()
    probed, given = planner.statistics.probed, planner.samples.given
    own = probed[probed < given]
    shares = _noise_by_sample(planner, plan, own) if _candidates(planner, plan, True) else np.zeros(1)
    hardest = own
    if shares.sum() > _GOOD and shares.sum() ** 2 < _LEAST_WITNESSES * np.square(shares).sum():
        planner, own = _with_more_probes(planner, own)
        if len(own) > len(hardest):
            shares = _noise_by_sample(planner, plan, own)
            hardest = np.sort(own[np.argsort(-shares, kind="stable")[: len(hardest)]])
    total = float(shares.sum())
    log.debug("simulated noise: %.2g of the worst output's variance", total)
    for _ in range(_ROUNDS):
        sources = _candidates(planner, plan, total > _FAILING)
        if not sources or total <= (_FAILING if widened else _GOOD):
            break
        noise = _own_noise(planner, plan, sources, hardest, screens=total <= _FAILING)
        if len(hardest) < len(own):  # those show only the sources' proportions
            factor = total / (sum(noise.values()) or np.inf)
            noise = {source: share * factor for source, share in noise.items()}
        chosen = _choose(noise, total)
        # The other layers were fitted to this noise, which matters if it was large or they made up for much.
        refits = total > _FAILING or sum(noise[source] for source in chosen) > _MADE_UP * total
        wider = planner.plan(widened + chosen, None if refits else plan) if chosen else None
        if wider is None or (left := _total_noise(planner, wider, own)) > _WORTHWHILE * total:
            break
        plan, total, widened = wider, left, widened + chosen
    if total and (chosen := _for_other_lengths(planner, plan, probed[probed >= given], total)):
        plan, widened = planner.plan(widened + chosen, plan), widened + chosen
    names = tuple(_describe(planner, source) for source in widened)
    for name in names:
        log.info("%s: widened to 16 bits", name)
    return dataclasses.replace(plan, widened=names)


def _with_more_probes(planner: Planner, own: Array) -> tuple[Planner, Array]:
    """A planner that knows the float outputs of more samples, and all the given samples that it knows."""
    statistics, samples = planner.statistics, planner.samples
    others = np.setdiff1d(statistics.swept[statistics.swept < samples.given], own)
    count = min(len(others), _MORE_PROBES - len(own))
    if count < 1:
        return planner, own
    more = others[np.arange(count) * len(others) // count]
    expected = {y: dict(rows) for y, rows in statistics.expected.items()}
    for part, inputs in samples.chunks(more):
        for y, rows in Simulation().forward(planner.graph.nodes, part, inputs, expected).items():
            expected[y] |= zip(part.positions.tolist(), rows, strict=True)
    statistics = dataclasses.replace(statistics, expected=expected)
    return dataclasses.replace(planner, statistics=statistics), np.union1d(own, more)


def _for_other_lengths(planner: Planner, plan: Plan, splices: Array, usual: float) -> list[Source]:
    """What keeps some lengths from being as accurate as the samples' own. Short inputs average less away."""
    goal, sources = max(usual, _GOOD) * _UNSEEN, _candidates(planner, plan, False)
    bands = np.array_split(splices, _BANDS) if len(splices) >= _BANDS and sources else []
    chosen: list[Source] = []
    for band in bands:
        if (left := _total_noise(planner, plan, band)) <= goal:
            continue
        noise = _own_noise(planner, plan, sources, band, screens=False)
        share = left / (sum(noise.values()) or np.inf)
        left -= share * sum(noise[source] for source in chosen)
        for source in sorted((x for x in sources if x not in chosen), key=lambda x: -noise[x]):
            if left > goal and len(chosen) < len(sources) * _MOST_FOR_LENGTHS:
                chosen.append(source)
                left -= share * noise[source]
    return chosen


def _candidates(planner: Planner, plan: Plan, is_failing: bool) -> list[Source]:
    """What has few bits that the user did not ask for. The operands of attention have more, but can fail."""
    free = (
        x for x, qconfig in planner.qconfigs.items() if not qconfig.is_given and x not in planner.exact_inputs
    )
    rounded = plan.rounded
    unset = (node for node in rounded if planner.options.for_layer(node.names).weight_bits is None)
    return [
        *(x for x in free if plan.qparams[x].product_bits <= (13 if is_failing else 8)),
        *(node for node in unset if rounded[node].bits <= 8),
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


def _errors(planner: Planner, part: Part, expected: Chunk, actual: Chunk) -> Array:
    """[samples, outputs]"""
    differences = (part.real(y, actual[y] - expected[y]) for y in planner.statistics.expected)
    return np.array([np.square(x, dtype=np.float64).reshape(len(x), -1).sum(1) for x in differences]).T


def _expected(planner: Planner, part: Part) -> Chunk:
    return {y: np.stack([rows[i] for i in part.positions]) for y, rows in planner.statistics.expected.items()}


def _powers(planner: Planner, probes: Array) -> Array:
    """Each output's variance, summed over the probes."""
    parts, powers = planner.samples.parts(probes), []
    for y in planner.statistics.expected:
        values = np.concatenate([part.real(y, _expected(planner, part)[y]).ravel() for part in parts])
        powers.append(
            values.size * (values.var(dtype=np.float64) or np.square(values, dtype=np.float64).mean())
        )
    pairs = zip(
        planner.statistics.expected, powers, strict=True
    )  # an index has no noise: it is right or wrong
    return np.array([np.inf if y in planner.graph.integers else power or np.inf for y, power in pairs])


def _total_noise(planner: Planner, plan: Plan, probes: Array) -> float:
    return float(_noise_by_sample(planner, plan, probes).sum())


def _noise_by_sample(planner: Planner, plan: Plan, probes: Array) -> Array:
    """Each probe's part of the noise in the worst output."""
    if not planner.statistics.expected:
        return np.zeros(len(probes))
    rounded = {node: with_weights(node, own) for node, own in plan.rounded.items()}
    reads = {node: weights.reads for node, weights in plan.weights.items()}
    simulation = Simulation(plan.qparams, reads, rounded)

    def errors(work: tuple[Part, Chunk]) -> Array:
        part, inputs = work
        expected = _expected(planner, part)
        actual = simulation.forward(planner.graph.nodes, part, simulation.rounded(inputs), expected)
        return _errors(planner, part, expected, actual)

    shares = np.concatenate(list(in_parallel(errors, planner.samples.chunks(probes)))) / _powers(
        planner, probes
    )
    order = np.argsort(np.concatenate([part.positions for part in planner.samples.parts(probes)]))
    return np.asarray(shares[order, shares.sum(0).argmax()])


def _own_noise(
    planner: Planner, plan: Plan, sources: Sequence[Source], probes: Array, screens: bool
) -> dict[Source, float]:
    """Of each source in an otherwise float model. Only what comes after it is run again.

    This is slow for a large model, so if it `screens`, the first samples pick the suspects.
    """
    graph, outputs, samples = planner.graph, list(planner.statistics.expected), planner.samples
    powers = _powers(planner, probes)
    simulations = {source: _only(planner, plan, source) for source in sources}
    total, seen = np.zeros((len(sources), len(outputs))), np.zeros((len(sources), 1))
    suspects = np.arange(len(sources))
    for part in track(samples.parts(probes), "Measuring each layer"):
        exact = Simulation().forward(graph.nodes, part, samples.take(part), graph.users)

        def measure(source: Source, part: Part = part, exact: Chunk = exact) -> Array:
            actual = simulations[source].rerun(graph.nodes, part, exact, outputs)
            return np.asarray(_errors(planner, part, exact, actual).sum(0))

        total[suspects] += list(in_parallel(measure, [sources[index] for index in suspects.tolist()]))
        seen[suspects] += len(part.positions)
        if screens and seen.max() >= len(probes) / _SCREENING:
            suspects = np.argsort(-(total / seen / powers).max(1), kind="stable")[:_SUSPECTS]
    noise = (total / seen * len(probes) / powers).max(1)
    return dict(zip(sources, noise.tolist(), strict=True))


def _only(planner: Planner, plan: Plan, source: Source) -> Simulation:
    if isinstance(source, Node):
        table = plan.embeddings.get(source)
        rounded = with_weights(source, table) if table else _alone(planner, plan, source)
        return Simulation(replaced={source: rounded})
    readers = (use.node for use in planner.points[source].uses if use.node in plan.weights)
    return Simulation({source: plan.qparams[source]}, {x: plan.weights[x].reads for x in readers})


def _alone(planner: Planner, plan: Plan, node: AnyNode) -> AnyNode:
    """The product with its rounded weights, and a bias that corrects for those alone."""
    weights = plan.weights[node]
    assert isinstance(node.op, ops.Gemm)
    error = node.op.matrix(node.inputs[1].constant - with_weights(node, weights).inputs[1].constant)
    shift = (
        (error * planner.statistics.means[node].reshape(len(error), 1, *error.shape[2:])).sum((2, 3)).ravel()
    )
    corrects = planner.options.for_layer(node.names).bias_correction != "none"
    return with_weights(node, dataclasses.replace(weights, bias=node.inputs[2].constant + shift * corrects))


def _describe(planner: Planner, source: Source) -> str:
    if isinstance(source, Node):
        return f'weights of "{source.name}"'
    readers = ", ".join(f'"{use.node.name}"' for use in planner.points[source].uses)
    return f'tensor "{source.name}", read by {readers}' if source.name else f"input of {readers}"
