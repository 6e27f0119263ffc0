"""Deciding the input shapes, and making the graph of one sample."""

import bisect
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence

from intone.core import dims
from intone.errors import IntoneError, suggestion
from intone.graph.dynamic_range import with_exact_magnitudes
from intone.graph.graph import Graph, Terminal
from intone.graph.passes.batch import one_sample
from intone.graph.passes.elementwise_chains import merge_chains
from intone.graph.passes.embedding_codes import quantize_tables
from intone.graph.passes.gemm_fusion import simplify
from intone.importers.onnx.lengths import NotOpenError, open_graph
from intone.importers.onnx.model import DeclaredShape, OnnxModel
from intone.importers.onnx.symbols import Declared, Seen, Symbol, batch_axis, find_symbols
from intone.importers.onnx.walk import Refusal, convert, explained, refusals

log = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]

_GUESSED_SIZES = (224, 8)  # for an open dimension, where there are no samples: of a photo, of a sentence


def requested_shapes(
    source: OnnxModel, wanted: Mapping[str, DeclaredShape]
) -> dict[str, DeclaredShape | None]:
    """The file's input shapes, narrowed by the option `shapes`."""
    shapes = source.shapes
    for name, shape in wanted.items():
        if name not in shapes:
            raise IntoneError(f'shapes: the model has no input "{name}".{suggestion(name, list(shapes))}')
        own = shapes[name] or shape
        if len(own) != len(shape):
            raise IntoneError(f'shapes: the input "{name}" has {len(own)} axes, not {len(shape)}.')
        pairs = list(zip(own, shape, strict=True))
        for axis, (old, new) in enumerate(pairs):
            asks = isinstance(new, int) or ("<=" in new and axis != batch_axis(shape))
            if isinstance(old, int) and asks and old != new:
                raise IntoneError(
                    f'shapes: the model fixes the input "{name}" to {list(own)}. Export it again.'
                )
        shapes[name] = tuple(old if isinstance(old, int) else new for old, new in pairs)
    return shapes


def load_graph(source: OnnxModel, declared: Declared, seen: Seen) -> Graph:
    """`seen` has the shapes of samples. A dimension without a bound in which they agree is fixed."""
    first = seen[0]
    shapes = {name: ("",) * len(first[name]) if shape is None else shape for name, shape in declared.items()}
    symbols = [symbol for symbol in find_symbols(source.shapes, shapes, seen) if symbol.bound != 1]

    @functools.lru_cache(maxsize=1)
    def at(*lengths: int) -> Graph:
        sizes = {place: n for symbol, n in zip(symbols, lengths, strict=True) for place in symbol.places}
        own = {name: tuple(sizes.get((name, i), n) for i, n in enumerate(x)) for name, x in shapes.items()}
        return _fixed_graph(source, own, {name: batch_axis(x) for name, x in shapes.items()}, first)

    bounds = _bounds(symbols, at)
    try:
        graph = open_graph(at(*bounds.values()), bounds, lambda lengths: at(*lengths.values()))
    except NotOpenError as error:
        (symbol,) = (symbol for symbol in symbols if symbol.name == error.symbol)
        name, axis = symbol.places[0]
        raise IntoneError(
            f"{'shapes: ' if symbol.bound else 'the samples differ in size, but '}axis {axis} of input "
            f'"{name}" cannot stay open: {error}. '
            "Give all samples one size, and name it with the option shapes."
        ) from None
    for name, bound in bounds.items():
        log.info('the dimension "%s" stays open, up to %d', name, bound)
    return dataclasses.replace(graph, inputs=tuple(_noting_fixed(x, shapes[x.name]) for x in graph.inputs))


def shapes_without_samples(declared: Declared) -> Seen:
    """What a sample would show, if the file and the option `shapes` leave only the batch and bounded axes."""
    seen = {}
    for name, shape in declared.items():
        sizes = [
            dim if isinstance(dim, int) else 1 if "<=" in dim or axis == batch_axis(shape or ()) else 0
            for axis, dim in enumerate(shape or ())
        ]
        if shape is None or not all(sizes):
            raise IntoneError(
                f'the model leaves the size of input "{name}" open, and there are no samples to show it. '
                "Give it with the option shapes."
            )
        seen[name] = tuple(sizes)
    return [seen]


def _bounds(symbols: Sequence[Symbol], at: Callable[..., Graph]) -> dict[str, int]:
    """Where none is given: the longest sample's, rounded up to a power of two or as far as the model goes."""
    bounds = {symbol.name: symbol.bound or symbol.longest for symbol in symbols}

    def fails(name: str, bound: int) -> bool:
        try:
            at(*{**bounds, name: bound}.values())
        except IntoneError:
            return True
        return False

    for symbol in symbols:
        name, least = symbol.name, min(symbol.longest, bounds[symbol.name])
        wanted = symbol.bound or 1 << (least - 1).bit_length()
        if fails(name, wanted):
            most = least - 1 + bisect.bisect(range(least, wanted), False, key=functools.partial(fails, name))
            if symbol.bound and most >= least:
                raise IntoneError(
                    f'shapes: the model takes "{name}" up to {most}, not {wanted}. Lower the bound.'
                )
            wanted = max(most, least)
        bounds[name] = wanted
    return bounds


def _fixed_graph(
    source: OnnxModel, shapes: Mapping[str, DeclaredShape], batches: Mapping[str, int | None], seen: Shapes
) -> Graph:
    axes = {name: axis for name, axis in batches.items() if axis is not None}
    sizes = [shapes[name][axis] for name, axis in axes.items()]
    is_open = any(isinstance(size, str) for size in sizes)

    def pinned(count: int | None) -> Shapes:
        return {
            name: _pinned(name, shape, seen[name], axes.get(name), count) for name, shape in shapes.items()
        }

    graph = None
    # Two samples show for certain where an open batch goes. Some models work only with the one they saw.
    for count in (2, 1) if is_open else [int(size) for size in sizes[:1]]:
        try:
            whole = convert(source, pinned(count))
        except IntoneError:
            continue
        batched = {
            t.name: axes[t.name] for t in whole.inputs if t.name in axes and t.shape[axes[t.name]] == count
        }
        graph = one_sample(whole, batched, count)
        break
    graph = quantize_tables(graph or convert(source, pinned(None)))
    return simplify(merge_chains(with_exact_magnitudes(graph)))


def survey(source: OnnxModel, declared: Declared) -> list[Refusal]:
    """The nodes that cannot be lowered, as far as that shows without samples."""

    def guessed(size: int) -> Shapes:
        return {
            name: tuple(
                n if isinstance(n, int) else 1 if axis == batch_axis(shape) else size
                for axis, n in enumerate(shape)
            )
            for name, shape in declared.items()
            if shape is not None
        }

    photo, sentence = map(guessed, _GUESSED_SIZES)
    found = refusals(source, photo)
    return min(found, refusals(source, sentence), key=len) if found and photo != sentence else found


def check_supported(source: OnnxModel, declared: Declared) -> None:
    if found := survey(source, declared):
        raise explained(source, found)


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


def _pinned(
    name: str, shape: DeclaredShape, seen: tuple[int, ...], batch: int | None, count: int | None
) -> tuple[int, ...]:
    shown = list(seen)
    if batch is not None and len(shown) == len(shape) - 1:
        shown.insert(batch, 1)
    sizes = []
    for axis, dim in enumerate(shape):
        if isinstance(dim, int):
            sizes.append(dim)
        elif axis == batch and count:
            sizes.append(count)
        elif len(shown) == len(shape):
            sizes.append(shown[axis])
        elif axis == batch:
            sizes.append(1)
        else:
            raise IntoneError(
                f'input "{name}" has the shape {list(shape)}, and samples of {list(seen)} do not say '
                "how long its open axes are. Give its shape with the option shapes."
            )
    return tuple(sizes)
