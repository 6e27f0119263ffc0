"""Write docs/operators.md from the importers, and from the list of ONNX's node tests that are left out.

Run it after changing either: python scripts/operator_docs.py
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import intone.importers.onnx.operators
import intone.importers.tflite.operators  # noqa: F401  (both register their operators)
from intone.importers.onnx.node import CLASSICAL, IMPORTERS, MICROSOFT, Importer
from intone.importers.tflite.node import TRANSLATORS
from intone.lowering.tflite.layer import RULES

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "operators.md"
INTEGERS = {"none": "", "wide": "32 or 64 bits", "any": "any"}

INTRODUCTION = """\
# Operators

<!-- Written by scripts/operator_docs.py. Edit src/intone/importers/onnx/operators/, not this page. -->

intone reads opsets 7 and later. Tensors are floats of 16 to 64 bits, `bool`, or integers other than uint32
and uint64. Whatever the constants decide is folded first, whichever operators spell it.
Any other operator that is not listed here is named, with its
nodes, in one error before calibration starts. Nothing falls back to float.

The column *integers* says which integer variables an operator takes besides floats. Arithmetic on narrower
ones would wrap around, so Cast them first. Whole numbers, such as indices, stay exact.
"""

QUANTIZED_TFLITE = """
## TFLite operators in integers

A fully quantized .tflite file gets [TFLite Micro's arithmetic](arithmetic.md#tflite-micro). One error lists
every other operator before any work. Sizes, axes and amounts must be constants, or follow from constants
and from SHAPE. DEQUANTIZE may give an output of the model. `tests/lowering/tflite/test_operators.py`
compares each operator with TFLite Micro on random models, bit for bit. For int16, TFLite Micro lacks
REDUCE_MAX, REDUCE_MIN and some operators that only move codes.

| operators | results | limits |
|---|---|---|"""

LABELS = """\
These are what skl2onnx writes for scalers, linear models, SVMs, MLPs and their pipelines. Trees are refused.
A program gives tensors of numbers, so two kinds of output change. `model.classes` has the labels, as text.

| the original's output | intone's |
|---|---|
| a ZipMap: for each sample, a map of scores | `float32[batch, classes]`, in the order of `model.classes` |
| a label that is a string | its position in `model.classes`, or the number itself if every label spells one |

`intone run` shows such a label as its string. `eval` takes the same numbers as labels, or subfolders with the
labels' names.
"""

TFLITE = """\
## TFLite operators in float

A [.tflite file with float operators](importing.md#files-with-float-operators) is translated into the ONNX
operators above, whose limits hold too. `tests/importers/tflite/test_translation.py` compares each with TFLite
Micro on random models, or with NumPy where that lacks it.

| operators | limits |
|---|---|"""

TESTS = """\
## ONNX's node tests

`tests/lowering/test_onnx_nodes.py` runs the single-node tests of the `onnx` package for every operator above,
in 16 bits and with weights made constant. A result may err by what encoding the inputs causes, and by 2^-11
of its largest value.

A case is left out if a variable or a result is empty, holds NaN or infinity, or has another type than those
above, since no code stands for it. So are these, which the test checks are refused:

| cases | reason |
|---|---|"""


def quantized_tflite() -> Iterator[str]:
    yield QUANTIZED_TFLITE
    groups: dict[tuple[str, str], list[str]] = {}
    for name, rule in sorted(RULES.items()):
        groups.setdefault((", ".join(rule.types), rule.limits), []).append(name)
    for (types, limits), names in groups.items():
        yield f"| {', '.join(names)} | {types} | {limits} |".replace("|  ", "| ")


def table(title: str, importers: dict[str, Importer]) -> Iterator[str]:
    yield from (f"## {title}", "", "| operator | integers | limits |", "|---|---|---|")
    for name, importer in sorted(importers.items()):
        yield f"| {name} | {INTEGERS[importer.integers]} | {importer.limits} |".replace("|  ", "| ")
    yield ""


def translated() -> Iterator[str]:
    yield from ("", TFLITE)
    groups: dict[str, list[str]] = {}
    for name, translator in sorted(TRANSLATORS.items()):
        groups.setdefault(translator.limits, []).append(name)
    for limits, names in groups.items():
        yield f"| {', '.join(names)} | {limits} |".replace("|  ", "| ")


def page() -> str:
    plain = {op: importer for (domain, op), importer in IMPORTERS.items() if not domain}
    microsoft = {op: importer for (domain, op), importer in IMPORTERS.items() if domain == MICROSOFT}
    qonnx = {op: importer for op, importer in plain.items() if importer.run.__module__.endswith(".qonnx")}
    lists = tomllib.loads((ROOT / "tests" / "lowering" / "left_out.toml").read_text("utf-8"))
    lines = [
        INTRODUCTION,
        *table("ONNX", {op: importer for op, importer in plain.items() if op not in qonnx}),
        *table(f"ONNX Runtime's domain `{MICROSOFT}`", microsoft),
        *table(f"`{CLASSICAL}`", {op: x for (domain, op), x in IMPORTERS.items() if domain == CLASSICAL}),
        LABELS,
        *table("QONNX", qonnx),
        TESTS,
        *(
            f"| {', '.join(f'`{name}`' for name in own['names'])} | {own['reason']} |"
            for own in lists["cases"]
        ),
        "",
        "Where ONNX Runtime gives another result than a case expects, the test compares with ONNX Runtime:",
        "",
        *(f"- `{name}`: {reason}." for name, reason in lists["disputed"].items()),
        *quantized_tflite(),
        *translated(),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_bytes(page().encode())
