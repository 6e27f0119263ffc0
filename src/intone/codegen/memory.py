"""Placing activations in one arena, by lifetime."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from intone.core.pages import aligned

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the kernel that writes it
    last: int  # the last kernel that reads it


def place(
    buffers: Mapping[Key, Lifetime], leads: Mapping[tuple[Key, Key], int] | None = None
) -> tuple[dict[Key, int], int]:
    """Offsets and the arena's size.

    `leads` lets a kernel's output overlap an input that dies there, if it starts so many bytes earlier.
    """
    orders = [sorted(buffers, key=lambda key: -buffers[key].size)]
    if leads:  # going back in time, each input can sit just above its output
        backwards = sorted(buffers, key=lambda key: -buffers[key].first)
        orders += [backwards, sorted(backwards, key=lambda key: -buffers[key].size)]
    usable = {
        (y, x): aligned(lead)
        for (y, x), lead in (leads or {}).items()
        if x in buffers and y in buffers and buffers[x].last == buffers[y].first
    }
    return min((_lowest_gaps(order, buffers, usable) for order in orders), key=lambda plan: plan[1])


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


def _lowest_gaps(
    order: Iterable[Key], buffers: Mapping[Key, Lifetime], leads: Mapping[tuple[Key, Key], int]
) -> tuple[dict[Key, int], int]:
    def distance(lower: Key, upper: Key) -> int:
        size = aligned(buffers[lower].size)
        return min(size, leads.get((lower, upper), size))

    offsets: dict[Key, int] = {}
    bottom = top = 0
    for key in order:
        life, size = buffers[key], aligned(buffers[key].size)
        barred = sorted(
            (at - distance(key, other), at + distance(other, key))
            for other, at in offsets.items()
            if buffers[other].first <= life.last and life.first <= buffers[other].last
        )
        above = below = bottom
        for start, end in barred:
            above = end if start < above < end else above
        for start, end in sorted(barred, key=lambda ends: -ends[1]):
            below = start if start < below < end else below
        goes_down = leads and bottom - below < above + size - top  # whichever grows the arena less
        offsets[key] = below if goes_down else above
        bottom, top = min(bottom, offsets[key]), max(top, offsets[key] + size)
    return {key: at - bottom for key, at in offsets.items()}, top - bottom
