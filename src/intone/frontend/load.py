"""Deciding the input shapes, and making the graph of one sample."""

import dataclasses
import logging
import re
from collections.abc import Mapping

from intone.errors import IntoneError
from intone.frontend.batch import one_sample
from intone.frontend.chains import merge_chains
from intone.frontend.convert import Refusal, convert, explained, refusals
from intone.frontend.graph import Graph, Terminal
from intone.frontend.simplify import simplify
from intone.frontend.source import DeclaredShape, Source
from intone.options import suggestion

log = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]

_GUESSED_SIZE = 224  # for an open dimension, where there are no samples


def requested_shapes(source: Source, wanted: Mapping[str, DeclaredShape]) -> dict[str, DeclaredShape | None]:
    """The file's input shapes, narrowed by the option `shapes`."""
    shapes = source.shapes
    for name, shape in wanted.items():
        if name not in shapes:
            raise IntoneError(f'shapes: the model has no input "{name}".{suggestion(name, list(shapes))}')
        own = shapes[name] or shape
        if len(own) != len(shape):
            raise IntoneError(f'shapes: the input "{name}" has {len(own)} axes, not {len(shape)}.')
        if any(isinstance(dim, str) and "<=" in dim for dim in shape):
            raise IntoneError(
                f'shapes: only the batch of "{name}" can stay open. Give its other axes a size.'
            )
        pairs = list(zip(own, shape, strict=True))
        if any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in pairs):
            raise IntoneError(f'shapes: the model fixes the input "{name}" to {list(own)}. Export it again.')
        shapes[name] = tuple(old if isinstance(old, int) else new for old, new in pairs)
    return shapes


def load_graph(source: Source, declared: Mapping[str, DeclaredShape | None], seen: Shapes) -> Graph:
    """`seen` has the shapes of the first samples, which decide each dimension that is still open."""
    shapes = {name: ("",) * len(seen[name]) if shape is None else shape for name, shape in declared.items()}
    axes = {name: axis for name, shape in shapes.items() if (axis := _batch_axis(shape)) is not None}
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
    graph = merge_chains(graph or convert(source, pinned(None)))
    return simplify(
        dataclasses.replace(graph, inputs=tuple(_noting_fixed(x, shapes[x.name]) for x in graph.inputs))
    )


def survey(source: Source, declared: Mapping[str, DeclaredShape | None]) -> list[Refusal]:
    """The nodes that cannot be lowered, as far as that shows without samples."""
    shapes = {
        name: tuple(
            n if isinstance(n, int) else 1 if axis == _batch_axis(shape) else _GUESSED_SIZE
            for axis, n in enumerate(shape)
        )
        for name, shape in declared.items()
        if shape is not None
    }
    return refusals(source, shapes)


def check_supported(source: Source, declared: Mapping[str, DeclaredShape | None]) -> None:
    if found := survey(source, declared):
        raise explained(source, found)


def _noting_fixed(terminal: Terminal, declared: DeclaredShape) -> Terminal:
    if not any(isinstance(dim, str) and axis != terminal.batch_axis for axis, dim in enumerate(declared)):
        return terminal
    log.info('input "%s": its open dimensions are fixed to %s', terminal.name, list(terminal.shape))
    return dataclasses.replace(terminal, was_open=True)


def _batch_axis(shape: DeclaredShape) -> int | None:
    """The likeliest one: an axis named so, or else the first."""
    named = (axis for axis, dim in enumerate(shape) if re.search("batch", str(dim), re.IGNORECASE))
    return next(named, 0 if len(shape) > 1 or (shape and isinstance(shape[0], str)) else None)


def _pinned(
    name: str, shape: DeclaredShape, seen: tuple[int, ...], batch_axis: int | None, count: int | None
) -> tuple[int, ...]:
    shown = list(seen)
    if batch_axis is not None and len(shown) == len(shape) - 1:
        shown.insert(batch_axis, 1)
    sizes = []
    for axis, dim in enumerate(shape):
        if isinstance(dim, int):
            sizes.append(dim)
        elif axis == batch_axis and count:
            sizes.append(count)
        elif len(shown) == len(shape):
            sizes.append(shown[axis])
        elif axis == batch_axis:
            sizes.append(1)
        else:
            raise IntoneError(
                f'input "{name}" has the shape {list(shape)}, and samples of {list(seen)} do not say '
                "how long its open axes are. Give its shape with the option shapes."
            )
    return tuple(sizes)
