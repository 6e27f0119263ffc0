"""Which of the inputs' dimensions stay open, and up to what bound."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intone.core.dims import Dim, Shape
from intone.errors import IntoneError, suggestion
from intone.importers.onnx.model import DeclaredShape, OnnxModel

Declared = Mapping[str, DeclaredShape | None]
Seen = Sequence[Mapping[str, tuple[int, ...]]]  # the shapes of samples
Place = tuple[str, int]  # an input and one of its axes


@dataclass(frozen=True)
class OpenAxes:
    """Axes that share one length."""

    name: str
    places: tuple[Place, ...]
    longest: int  # among the samples
    bound: int | None  # where the option `shapes` gives one

    @property
    def likely_bound(self) -> int:
        """Otherwise the longest sample's, rounded up to a power of two. The model may lower it."""
        return self.bound or 1 << (self.longest - 1).bit_length()


def batch_axis(shape: DeclaredShape) -> int | None:
    """The likeliest one: an axis named so, or else the first."""
    named = (axis for axis, dim in enumerate(shape) if re.search("batch", str(dim), re.IGNORECASE))
    if shape and _split(shape[0])[1] and not re.search("batch", str(shape[0]), re.IGNORECASE):
        return next(named, None)
    return next(named, 0 if len(shape) > 1 or (shape and isinstance(shape[0], str)) else None)


def shown(shape: DeclaredShape, seen: tuple[int, ...]) -> tuple[int, ...] | None:
    """A sample's size along each of the input's axes. It may lack the batch axis, or be a stack."""
    axis = batch_axis(shape)
    if axis is not None and len(seen) == len(shape) - 1:
        return (*seen[:axis], 1, *seen[axis:])
    return seen[len(seen) - len(shape) :] if len(seen) - len(shape) in (0, 1) else None


def may_vary(declared: Declared) -> bool:
    """Whether the samples have a say in what stays open, besides the batch."""
    return any(shape is None or _open_axes(shape) for shape in declared.values())


def find_symbols(
    in_file: Declared, declared: Mapping[str, DeclaredShape], seen: Seen, with_batch: bool
) -> list[OpenAxes]:
    """Axes share a symbol if they have one name, or if every sample has one size for them."""
    sizes = {
        (name, axis): [got[axis] for sample in seen if (got := shown(shape, sample[name]))]
        for name, shape in declared.items()
        for axis in _open_axes(shape, with_batch)
    }
    symbols: dict[str, OpenAxes] = {}

    def name_in_file(place: Place) -> int | str:
        return (in_file[place[0]] or declared[place[0]])[place[1]]

    def joins(place: Place, symbol: OpenAxes) -> bool:
        if _split(declared[place[0]][place[1]])[0] == symbol.name:
            return True
        alike = (other for other in symbol.places if other[0] != place[0] or len(set(sizes[place])) > 1)
        is_named_alike = name_in_file(place) and name_in_file(place) in map(name_in_file, symbol.places)
        return bool(is_named_alike) or any(sizes[place] == sizes[other] for other in alike)

    bounds = {place: _split(declared[place[0]][place[1]])[1] for place in sizes}
    for place in sorted(sizes, key=lambda place: (bounds[place] is None, len(set(sizes[place])) < 2)):
        name, bound, longest = (
            _split(declared[place[0]][place[1]])[0],
            bounds[place],
            max(sizes[place], default=1),
        )
        joined = symbols.get(name) if bound else next((x for x in symbols.values() if joins(place, x)), None)
        if joined and bound and joined.bound != bound:
            raise IntoneError(f'shapes: "{name}" has the bounds {joined.bound} and {bound}. Give it one.')
        if joined:
            symbols[joined.name] = dataclasses.replace(
                joined, places=(*joined.places, place), longest=max(joined.longest, longest)
            )
        elif bound or len(set(sizes[place])) > 1:
            name = name if re.fullmatch(r"[A-Za-z_]\w*", name) else f"length{len(symbols) or ''}"
            symbols[name] = OpenAxes(name, (place,), longest, bound)
    return list(symbols.values())


def _open_axes(shape: DeclaredShape, with_batch: bool = False) -> list[int]:
    return [
        axis
        for axis, dim in enumerate(shape)
        if isinstance(dim, str) and (with_batch or axis != batch_axis(shape))
    ]


def _split(dim: int | str) -> tuple[str, int | None]:
    """ "tokens<=512" as its name and its bound."""
    found = re.fullmatch(r"(\w+)<=(\d+)", str(dim))
    return (found[1], int(found[2])) if found else (str(dim), None)


def requested_shapes(
    model: OnnxModel, wanted: Mapping[str, DeclaredShape]
) -> dict[str, DeclaredShape | None]:
    """The file's input shapes, narrowed by the option `shapes`."""
    shapes = model.shapes
    for name, shape in wanted.items():
        if name not in shapes:
            raise IntoneError(f'shapes: the model has no input "{name}".{suggestion(name, list(shapes))}')
        in_model = shapes[name] or shape
        if len(in_model) != len(shape):
            raise IntoneError(f'shapes: the input "{name}" has {len(in_model)} axes, not {len(shape)}.')
        pairs = list(zip(in_model, shape, strict=True))
        for axis, (old, new) in enumerate(pairs):
            asks = isinstance(new, int) or ("<=" in new and axis != batch_axis(shape))
            if isinstance(old, int) and asks and old != new:
                raise IntoneError(
                    f'shapes: the model fixes the input "{name}" to {list(in_model)}. Export it again.'
                )
        shapes[name] = tuple(old if isinstance(old, int) else new for old, new in pairs)
    return shapes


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


def pinned(
    name: str, shape: DeclaredShape, seen: tuple[int, ...], symbols: Mapping[Place, Dim], is_batched: bool
) -> Shape:
    """An input's shape, from its symbols and else from a sample. A batch is 1."""
    batch = batch_axis(shape)
    sample = shown(shape, seen) if len(seen) <= len(shape) else None
    sizes: list[Dim] = []
    for axis, dim in enumerate(shape):
        if isinstance(dim, int) or (name, axis) in symbols:
            sizes.append(symbols.get((name, axis), dim))  # type: ignore[arg-type]
        elif axis == batch and (is_batched or not sample):
            sizes.append(1)
        elif sample and sample[axis]:
            sizes.append(sample[axis])
        else:
            raise IntoneError(
                f'input "{name}" has the shape {list(shape)}, and samples of {list(seen)} do not say '
                "how long its open axes are. Give its shape with the option shapes."
            )
    return tuple(sizes)
