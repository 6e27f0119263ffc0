"""Draw docs/peers.svg, the README's picture, from the first table of docs/performance.md.

Run it after changing that table: python scripts/peers_picture.py
"""

import itertools
import math
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE = DOCS / "peers.svg"

TOOLS = {"intone": "intone", "ONNX Runtime": "runtime", "OpenVINO": "openvino"}  # columns, and their styles
HEADER = f"| model | {' | '.join(TOOLS)} | ms, 1 thread | ratio |"

WIDTH, TOP, ROW, BOTTOM = 860, 76, 20, 52
ACCURACY, SPEED = (180, 350), (580, 220)  # each panel's left edge and width

# It has a background of its own, since a page's theme need not be the system's.
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --grid: #d8dee4; --intone: #0b62d6; }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9ea7b1; --grid: #30363d; --intone: #58a6ff; }
}
text { font: 13px sans-serif; fill: var(--ink); }
.title { font-weight: bold; font-size: 14px; }
.note { font-size: 12px; fill: var(--faint); }
.paper { fill: var(--paper); stroke: var(--grid); }
.grid { stroke: var(--grid); }
.level { stroke: var(--ink); }
.intone { fill: var(--intone); }
.runtime { fill: #d9730d; }
.openvino { fill: none; stroke: var(--faint); stroke-width: 1.6; }
"""


class Row(NamedTuple):
    model: str
    sqnr: dict[str, float]  # by tool, without those that fail
    ratio: float


def rows(markdown: str) -> Iterator[Row]:
    """The float models. They end at the line that introduces those which came quantized."""
    lines = markdown.partition(HEADER)[2].splitlines()[2:]
    for line in itertools.takewhile(lambda line: re.match(r"\| \w", line), lines):
        model, *cells = (cell.strip(" *") for cell in line.split("|")[1:])
        firsts = {tool: cell.split(",")[0] for tool, cell in zip(TOOLS, cells, strict=False)}
        sqnr = {tool: float(first) for tool, first in firsts.items() if first != "fails"}
        yield Row(model, sqnr, float(cells[len(TOOLS) + 1]))


def text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y + 4}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def marker(tool: str, x: float, y: float) -> str:
    """Shapes differ too, for readers who cannot tell the colours apart."""
    shapes = {
        "intone": "m-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0",
        "runtime": "m-4-4h8v8h-8z",
        "openvino": "m0-6l6 6l-6 6l-6-6z",
    }
    return f'<path class="{TOOLS[tool]}" d="M{x:.1f} {y}{shapes[TOOLS[tool]]}"/>'


def tick(x: float, bottom: int, label: str, style: str = "grid") -> Iterator[str]:
    yield f'<path class="{style}" d="M{x:.1f} {TOP - ROW // 2}V{bottom}"/>'
    yield text(x, bottom + 10, label, "note", "middle")


def accuracy(placed: dict[int, Row], bottom: int) -> Iterator[str]:
    left, width = ACCURACY
    most = 5 * math.ceil(max(max(row.sqnr.values()) for row in placed.values()) / 5)
    yield text(left, 22, "Accuracy once quantized", "title")
    for tool, x in zip(TOOLS, (left + 6, left + 84, left + 212), strict=True):
        yield from (marker(tool, x, 46), text(x + 12, 46, tool))
    for decibels in range(0, most + 1, 10):
        yield from tick(left + width * decibels / most, bottom, str(decibels))
    yield text(left, bottom + 32, "SQNR in dB: further right is closer to the original", "note")
    for y, row in placed.items():
        yield text(left - 14, y, row.model, anchor="end")
        yield f'<path class="grid" d="M{left} {y}h{width}"/>'
        if failed := [tool for tool in TOOLS if tool not in row.sqnr]:
            words = f"{failed[0]} fails" if len(failed) == 1 else "both others fail"
            yield f'<rect x="{left + 60}" y="{y - 7}" width="104" height="14" fill="var(--paper)"/>'
            yield text(left + 112, y, words, "note", "middle")
        yield from (marker(tool, left + width * sqnr / most, y) for tool, sqnr in row.sqnr.items())


def speed(placed: dict[int, Row], bottom: int) -> Iterator[str]:
    left, width = SPEED
    unit = width / max(row.ratio for row in placed.values())
    yield text(left, 22, "Speed of intone", "title")
    yield text(left, 46, "against the faster of the other two")
    for y, row in placed.items():
        yield f'<rect class="intone" x="{left}" y="{y - 6}" width="{unit * row.ratio:.1f}" height="12"/>'
        yield text(left + unit * max(row.ratio, 1) + 6, y, f"{row.ratio:.2f}x")
    yield from tick(left + unit, bottom, "as fast", "level")
    yield text(left, bottom + 32, "one thread of an AMD Zen 3", "note")


def page() -> str:
    table = rows((DOCS / "performance.md").read_text("utf-8"))
    placed = {TOP + ROW * position: row for position, row in enumerate(table)}
    bottom = max(placed) + ROW // 2
    height = bottom + BOTTOM
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">',
        "<!-- Written by scripts/peers_picture.py. Edit the table in performance.md, not this file. -->",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        *accuracy(placed, bottom),
        *speed(placed, bottom),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_bytes(page().encode())
