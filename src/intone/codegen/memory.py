"""Placing activations in one arena, by lifetime."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from intone.core.pages import ALIGNMENT, aligned

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the kernel that writes it
    last: int  # the last kernel that reads it


def place(
    buffers: Mapping[Key, Lifetime],
    leads: Mapping[tuple[Key, Key], int] | None = None,
    alignment: int = ALIGNMENT,
) -> tuple[dict[Key, int], int]:
    """Offsets and the arena's size.

    `leads` lets a kernel's output overlap an input that dies there, if it starts so many bytes earlier.
    """
    usable = {
        (y, x): aligned(lead, alignment)
        for (y, x), lead in (leads or {}).items()
        if x in buffers and y in buffers and buffers[x].last == buffers[y].first and lead < buffers[y].size
    }
    sizes = {key: aligned(life.size, alignment) for key, life in buffers.items()}
    barred, by_size = _barred(buffers, usable, sizes), sorted(buffers, key=lambda key: -buffers[key].size)
    if leads is None:
        return _lowest_gaps(by_size, sizes, barred, grows_down=False)
    orders = [by_size, *_backwards(by_size, buffers, usable)]
    return min((_lowest_gaps(order, sizes, barred, grows_down=True) for order in orders), key=lambda x: x[1])


def _backwards(
    by_size: list[Key], buffers: Mapping[Key, Lifetime], leads: Mapping[tuple[Key, Key], int]
) -> Iterator[list[Key]]:
    """Orders that go back in time, so that each input can sit just above its output. None is always best."""
    by_birth = sorted(buffers, key=lambda key: -buffers[key].first)
    yield by_birth
    yield sorted(by_birth, key=lambda key: -buffers[key].size)
    inputs, paired = {x for _, x in leads}, {key for pair in leads for key in pair}
    by_death = sorted(by_size, key=lambda key: (-buffers[key].last, key not in paired, key in inputs))
    yield by_death
    yield sorted(by_death, key=lambda key: key not in paired)
    yield sorted(by_death, key=lambda key: key not in paired and buffers[key].first == buffers[key].last)


def stacked(buffers: Mapping[Key, Lifetime], offsets: Mapping[Key, int]) -> list[tuple[Key, list[int]]]:
    """From the lowest up, each with the positions of those that it must stay above.

    Where buffers shrink, each can sink onto those. No sizes then need more memory than the largest do.
    """
    order = sorted(offsets, key=offsets.__getitem__)
    lives = [buffers[key] for key in order]
    return [
        (
            key,
            [j for j, lower in enumerate(lives[:i]) if lower.first <= life.last and life.first <= lower.last],
        )
        for i, (key, life) in enumerate(zip(order, lives, strict=True))
    ]


def _barred(
    buffers: Mapping[Key, Lifetime], leads: Mapping[tuple[Key, Key], int], sizes: Mapping[Key, int]
) -> dict[Key, list[tuple[Key, int, int]]]:
    """For each buffer, those that live with it, and how far below or above them it must start."""
    barred: dict[Key, list[tuple[Key, int, int]]] = {key: [] for key in buffers}
    living: list[Key] = []
    for key in sorted(buffers, key=lambda key: buffers[key].first):
        living = [other for other in living if buffers[other].last >= buffers[key].first]
        for other in living:
            below, above = leads.get((key, other), sizes[key]), leads.get((other, key), sizes[other])
            barred[key].append((other, below, above))
            barred[other].append((key, above, below))
        living.append(key)
    return barred


def _lowest_gaps(
    order: Iterable[Key],
    sizes: Mapping[Key, int],
    barred: Mapping[Key, list[tuple[Key, int, int]]],
    grows_down: bool,
) -> tuple[dict[Key, int], int]:
    offsets: dict[Key, int] = {}
    bottom = top = 0
    for key in order:
        taken = sorted((offsets[x] - down, offsets[x] + up) for x, down, up in barred[key] if x in offsets)
        above = below = bottom
        for start, end in taken:
            above = end if start < above < end else above
        for start, end in sorted(taken, key=lambda ends: -ends[1]):
            below = start if start < below < end else below
        goes_down = grows_down and bottom - below < above + sizes[key] - top  # whichever grows the arena less
        offsets[key] = below if goes_down else above
        bottom, top = min(bottom, offsets[key]), max(top, offsets[key] + sizes[key])
    return {key: at - bottom for key, at in offsets.items()}, top - bottom
