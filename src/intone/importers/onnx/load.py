"""From an ONNX model to the graph of one sample, with the batch and each open dimension as a symbol."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from intone.core import dims
from intone.core.dims import Dim, Lengths, Shape
from intone.errors import IntoneError
from intone.graph import Graph, Terminal
from intone.graph.folding import UNBOUNDED
from intone.graph.lengths import Domain, longest_step
from intone.graph.passes.batch import per_sample
from intone.importers.onnx import limits
from intone.importers.onnx.model import DeclaredShape, OnnxModel
from intone.importers.onnx.refusals import explained
from intone.importers.onnx.symbols import Declared, OpenAxes, Seen, batch_axis, find_symbols, pinned
from intone.importers.onnx.walk import NarrowedError, Refusal, Walk

log = logging.getLogger(__name__)

Shapes = Mapping[str, Shape]
Batches = Mapping[str, int]  # the batch axis of each input that has one

_BATCH = dims.symbol("(batch)", UNBOUNDED)
_GUESSED_SIZES = (224, 8)  # for an open dimension, where there are no samples: of a photo, of a sentence


def load_graph(model: OnnxModel, declared: Declared, seen: Seen) -> Graph:
    """`seen` has the shapes of samples. A dimension without a bound in which they agree is fixed."""
    stated = {
        name: ("",) * len(seen[0][name]) if shape is None else shape for name, shape in declared.items()
    }
    batches = {name: axis for name, shape in stated.items() if (axis := batch_axis(shape)) is not None}

    def attempt(batches: Batches) -> tuple[Graph | None, list[OpenAxes], Shapes, list[Refusal]]:
        found = find_symbols(model.shapes, stated, seen, with_batch=not batches)
        sizes = {place: dims.symbol(x.name, x.likely_bound) for x in found for place in x.places}
        shapes = {
            name: pinned(name, shape, seen[0][name], sizes, name in batches) for name, shape in stated.items()
        }
        graph, refusals = _for_one_sample(model, shapes, batches, {x.name: x.longest for x in found})
        return graph, found, shapes, refusals

    graph, found, shapes, refusals = attempt(batches)
    if graph is None and batches:  # its samples mix, so the batch is a dimension like the others
        graph, found, shapes, refusals = attempt({})
        name, axis = next(iter(batches.items()))
        if graph and isinstance(size := shapes[name][axis], int) and isinstance(stated[name][axis], str):
            log.warning(
                "the model's result depends on the whole batch, so a batch of %d counts as one sample, and "
                "no other size will run. To allow others, give that axis a bound with the option shapes.",
                size,
            )
    if graph is None:
        raise _refused(model, shapes, found, refusals)
    for axes in found:
        name, axis = axes.places[0]
        (size,) = (x.shape[axis] for x in graph.inputs if x.name == name)
        if axes.bound and dims.most(size) + longest_step(size) <= axes.bound:
            raise IntoneError(
                f'shapes: the model takes "{axes.name}" up to {dims.most(size)}, not {axes.bound}. '
                "Lower the bound."
            )
        log.info('the dimension "%s" stays open, from %d to %d', axes.name, *dims.bounds(size))
    return dataclasses.replace(graph, inputs=tuple(_noting_fixed(x, stated[x.name]) for x in graph.inputs))


def graph_at(model: OnnxModel, shapes: Shapes, batches: Batches, typical: Lengths) -> Graph:
    """The same graph again, from the shapes of one sample that `load_graph` gave it."""
    graph, refusals = _for_one_sample(model, shapes, batches, typical)
    if graph is None:
        raise (
            explained(model, refusals)
            if refusals
            else IntoneError(f"{model.path} is not the model that was quantized.")
        )
    return graph


def _for_one_sample(
    model: OnnxModel, shapes: Shapes, batches: Batches, typical: Lengths
) -> tuple[Graph | None, list[Refusal]]:
    stated = {name: shape[batches[name]] for name, shape in model.shapes.items() if shape and name in batches}
    fixed = {name: size for name, size in stated.items() if isinstance(size, int)}

    def walked(count: Dim) -> tuple[Graph | None, list[Refusal]]:
        def with_batch(name: str, shape: Shape) -> Shape:
            return tuple(
                fixed.get(name, count) if i == batches.get(name) else dim for i, dim in enumerate(shape)
            )

        graph, refusals = _walked(
            model, {name: with_batch(name, shape) for name, shape in shapes.items()}, typical
        )
        batched = {name: axis for name, axis in batches.items() if fixed.get(name, count) == count}
        return per_sample(graph, batched, count) if graph and batched else graph, refusals

    graph, refusals = walked(next(iter(fixed.values()), 1) if len(fixed) == len(batches) else _BATCH)
    if refusals and _needs_one_sample(refusals[0]):
        graph, refusals = walked(1)
    for node in graph.nodes if graph else ():
        if not dims.is_fixed(list(node.op.must_be_fixed(*node.shapes))):
            return None, [Refusal(node.name, node.source_op, "it needs a fixed size")]
    return graph, refusals


def _needs_one_sample(refusal: Refusal) -> bool:
    """Whether the original fails for every other batch, as many do that were exported from one sample."""
    rest = None if refusal.gap is None else dims.exact_quotient(refusal.gap, _BATCH - 1)
    return rest is not None and dims.equal(rest, 0) == 0


def _walked(model: OnnxModel, shapes: Shapes, typical: Lengths) -> tuple[Graph | None, list[Refusal]]:
    lengths = {x.name: dim for shape in shapes.values() for dim in shape if (x := dims.length_of(dim))}
    domain = Domain(
        {x.name: dims.symbol(x.name, x.bound, x.least) for x in dims.symbols_in(lengths.values())}, typical
    )
    while True:
        try:
            walk = Walk(
                model.weight_only.model, {name: domain.apply(shape) for name, shape in shapes.items()}, domain
            )
            is_whole = len(shapes) == len(model.shapes)
            return walk.graph() if is_whole or walk.refusals else None, walk.refusals
        except NarrowedError as error:
            domain = error.domain
        except limits.LimitError as error:
            raise error.of(model.path) from None


def _refused(
    model: OnnxModel, shapes: Shapes, found: Sequence[OpenAxes], refusals: list[Refusal]
) -> IntoneError:
    """If fixing the open dimensions one after another cures it, the last of those is the cause."""
    for axes in found:
        shapes = {
            name: tuple(dims.substitute(dim, {axes.name: axes.longest}) for dim in x)
            for name, x in shapes.items()
        }
        graph, left = _for_one_sample(model, shapes, {}, {x.name: x.longest for x in found})
        if graph:
            (name, axis), cause = axes.places[0], refusals[0]
            return IntoneError(
                f"{'shapes: ' if axes.bound else 'the samples differ in size, but '}axis {axis} of input "
                f'"{name}" cannot stay open, because of node "{cause.node}" ({cause.operator}): '
                f"{cause.reason}. "
                "Give all samples one size, and name it with the option shapes."
            )
        refusals = left
    return explained(model, refusals)


def survey(model: OnnxModel, declared: Declared) -> list[Refusal]:
    """The nodes that cannot be compiled, as far as that shows without samples."""

    def guessed(size: int) -> Shapes:
        return {
            name: tuple(
                n if isinstance(n, int) else 1 if i == batch_axis(shape) else size
                for i, n in enumerate(shape)
            )
            for name, shape in declared.items()
            if shape is not None
        }

    photo, sentence = map(guessed, _GUESSED_SIZES)
    found = _walked(model, photo, {})[1]
    return min(found, _walked(model, sentence, {})[1], key=len) if found and photo != sentence else found


def _noting_fixed(terminal: Terminal, declared: DeclaredShape) -> Terminal:
    pairs = enumerate(zip(declared, terminal.shape, strict=True))
    if not any(
        isinstance(old, str) and isinstance(new, int) and i != terminal.batch_axis for i, (old, new) in pairs
    ):
        return terminal
    log.info(
        'input "%s": its open dimensions are fixed to %s', terminal.name, dims.format_shape(terminal.shape)
    )
    return dataclasses.replace(terminal, was_open=True)
