"""Results as lines of text, or as JSON."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from intone.core import channels
from intone.evaluation.units import metric, shortened, size

if TYPE_CHECKING:
    from intone.analysis.inspection import ModelFacts, OnnxFacts, Scales
    from intone.analysis.verification import Verification
    from intone.benchmark.timing import Benchmark
    from intone.cli.demo import Demo
    from intone.cli.raw import Digest
    from intone.cli.running import Result
    from intone.evaluation.language import TextSummary
    from intone.evaluation.metrics import Fidelity
    from intone.evaluation.report import Report
    from intone.evaluation.restoring import Restoration
    from intone.evaluation.summary import Summary
    from intone.evaluation.tuning import Tuned
    from intone.export import Written
    from intone.quantization.language.fidelity import TextFidelity

T = TypeVar("T")

_NOISIEST = 5  # layers that a terminal shows
_POOR, _GOOD = 20, 30  # dB
_SQNR = (
    f"SQNR is the original's output over the error, in decibels. Under {_POOR} is poor,",
    f"{_POOR} to {_GOOD} usually keeps a classifier's decisions, and over {_GOOD} is good.",
)
_INSPECTED = (
    "An integer q stands for the real number scale * (q - zero point).",
    "Ranges are proven for every input. A layer's sums of products are rescaled to its integers.",
)


def show(item: T, lines: Callable[[T], Iterable[str]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(item, default=_plain, indent=2))
    else:
        print(printable("\n".join(lines(item))))


def _plain(item: Any) -> Any:
    if isinstance(item, np.ndarray | np.generic):
        return item.tolist()
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.repr}


def printable(words: str) -> str:
    """Names come from files, and must not drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", words)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _lengths(lengths: Mapping[str, int]) -> str:
    return ", ".join(f"{symbol}={length}" for symbol, length in lengths.items())


def _table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(n) if i in right else cell.ljust(n)
            for i, (cell, n) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def _grade(decibels: float) -> str:
    return "poor" if decibels < _POOR else "fair" if decibels <= _GOOD else "good"


def _fidelity_rows(measured: "Fidelity") -> list[tuple[str, str]]:
    rows = [("SQNR", f"{ratio:.1f} dB for {name} ({_grade(ratio)})") for name, ratio in measured.sqnr.items()]
    if measured.reference:
        rows.append(("against", measured.reference))
    for name, number in measured.other_counts.items():
        rows.append(("differs", f"{name} has another number of rows in {count(number, 'sample')}"))
    if measured.agreement is not None:
        rows.append(("agreement", f"{measured.agreement:.2f}% of the samples keep the original's top class"))
    if measured.accuracy is not None:
        rows.append(("accuracy", f"{measured.accuracy:.2f}% (the original: {measured.float_accuracy:.2f}%)"))
    if measured.read_as:
        rows.append(("read as", measured.read_as))
    for name, value in measured.metrics.items():
        original = measured.float_metrics.get(name)
        beside = "" if original is None else f" (the original: {metric(name, original)})"
        rows.append((name, metric(name, value) + beside))
    return rows


def fidelity(measured: "Fidelity") -> Iterator[str]:
    yield from _table([("samples", f"{measured.samples:,}"), *_fidelity_rows(measured)])
    yield from _SQNR


def restoration(found: "Restoration") -> Iterator[str]:
    columns = found.program, found.simulated, found.simulated_restored
    rows: list[tuple[str, ...]] = [("", "the program", "simulated", "simulated, restored")]
    for name in (name for name in found.program.sqnr if all(name in x.sqnr for x in columns)):
        rows.append((f"SQNR of {name}", *(f"{x.sqnr[name]:.1f} dB" for x in columns)))
    if found.program.agreement is not None:
        rows.append(("agreement", *(f"{x.agreement:.2f}%" for x in columns)))
    if found.program.accuracy is not None:
        label = f"accuracy (the original: {found.program.float_accuracy:.2f}%)"
        rows.append((label, *(f"{x.accuracy:.2f}%" for x in columns)))
    yield f"in float: {', '.join(found.restored) or 'nothing'}"
    yield from _table(rows, right=(1, 2, 3))
    yield from _SQNR
    yield f"This is a simulation on {count(found.program.samples, 'sample')}, and cannot be saved."


def report(found: "Report", path: Path) -> Iterator[str]:
    yield from fidelity(found.fidelity)
    layers = [
        (shortened(x.node), f"{x.output_sqnr:.1f} dB", f"{x.share:.1f}%") for x in found.layers[:_NOISIEST]
    ]
    if layers:
        yield ""
        yield from _table(
            [("layer (simulated)", "SQNR if it alone is rounded", "share of the error"), *layers],
            right=(1, 2),
        )
    for advice in found.advice:
        yield from ("", advice.reason, f"    {advice.options}")
    yield from ("", f"wrote {path}")


def tuning(tuned: "Tuned", model: Path, config: Path) -> Iterator[str]:
    widened = [
        f"{', '.join(f'{option}={bits}' for option, bits in widths.items())} for {name}"
        for name, widths in tuned.widened.items()
    ]
    rows = [
        (
            "budget",
            "met" if tuned.met else f"NOT met; the closest of {count(tuned.tries, 'attempt')} is below",
        ),
        ("searched", f"{tuned.searched} that guided the search"),
        ("held back", f"{tuned.held_back} that did not"),
        *(("more bits", line) for line in widened),
        ("unchanged", f"the bits of {count(tuned.kept, 'tensor')}"),
        ("wrote", f"{model} ({size(model.stat().st_size)}), and its options to {config}"),
    ]
    yield from _table(rows)
    yield from _SQNR


def summary(made: "Summary") -> Iterator[str]:
    fixed = ", ".join(f"{name} to {list(shape)}" for name, shape in made.fixed_shapes.items())
    samples = f"{made.calibration_samples:,} to calibrate; {made.fidelity.samples:,} of them measured below"
    samples = samples if made.calibration_samples else f"{made.fidelity.samples:,}, only to measure"
    rows = [
        ("wrote", made.output),
        ("size", f"{size(made.float_bytes)} before, {size(made.bytes)} after"),
        (
            "samples",
            samples if made.fidelity.samples else "none, so nothing was measured; intone eval does that",
        ),
        *_fidelity_rows(made.fidelity),
        *([("sample rate", f"{made.sample_rate} Hz")] if made.sample_rate else []),
        *([("fixed shapes", fixed)] if fixed else []),
        *(("any length", f"{name}, up to {bound}") for name, bound in made.open_dimensions.items()),
        *(("runs only if", text) for text in made.guards),
        *(("more bits", name) for name in made.widened),
    ]
    yield from _table(rows)
    yield from _SQNR if made.fidelity.sqnr else ()


def _text_rows(measured: "TextFidelity") -> list[tuple[str, str]]:
    return [
        ("measured on", count(measured.tokens, "token")),
        ("perplexity", f"{measured.perplexity:.3f}; the original has {measured.original_perplexity:.3f}"),
        ("KL divergence", f"{measured.divergence:.4f} from the original, in nats"),
        ("agreement", f"{measured.agreement:.1f}% have the original's top token"),
    ]


def text_fidelity(measured: "TextFidelity") -> Iterator[str]:
    return _table(_text_rows(measured))


def text_summary(made: "TextSummary") -> Iterator[str]:
    rows = [
        ("wrote", made.output),
        ("size", f"{size(made.float_bytes)} before, {size(made.bytes)} after"),
        ("context", count(made.context, "token")),
        ("calibrated on", count(made.calibration_tokens, "token")),
    ]
    return _table(rows + _text_rows(made.fidelity))


def result(run: "Result") -> Iterator[str]:
    yield run.sample
    yield from _table(
        [("", str(index), name, f"{score:.4f}") for index, name, score in run.top], right=(1, 3)
    )
    for name, array in list(run.outputs.items())[1 if run.top else 0 :]:
        numbers = np.array2string(array.ravel(), precision=4, threshold=8, max_line_width=200)
        yield f"  {name} {list(array.shape)}: {numbers}"


def digest(hashes: "Digest") -> Iterator[str]:
    yield from _table([("model", hashes.model), ("inputs", hashes.inputs), ("outputs", hashes.outputs)])


def written(export: "Written") -> Iterator[str]:
    yield f"wrote {', '.join(export.files)}" + (f" for the target {export.target}" if export.target else "")
    if built := export.footprint:
        code, constants = built.code_bytes, built.constant_bytes
        yield f"flash: {count(code + constants, 'byte')}: {code:,} of code and {constants:,} of constants"
    elif export.flash_bytes is not None:
        yield f"flash: {count(export.flash_bytes, 'byte')} of weights and tables, not counting the code"
    if export.arena_bytes is not None:
        yield f"arena: {count(export.arena_bytes, 'byte')} of RAM to work in, not counting inputs and outputs"
    if export.ram_bytes is not None:
        yield f"RAM: {count(export.ram_bytes, 'byte')} with the inputs and outputs, when it runs in place"
    if built:
        yield f"stack: {count(built.stack_bytes, 'byte')}"
        yield f"flash and stack are those of a build for {built.core} by the bundled clang: {built.flags}"
        if built.helpers:
            yield f"they leave out what it calls of the compiler's library: {', '.join(built.helpers)}"
    yield from export.notes


def benchmark(timed: "Benchmark") -> Iterator[str]:
    sample = f"one sample ({_lengths(timed.lengths)})" if timed.lengths else "one sample"
    yield f"one call with {sample}, on {count(timed.threads, 'thread')}; intone's target is {timed.target}"
    base = timed.milliseconds["intone"]
    rows = [(name, f"{time:.4g} ms", f"{time / base:.2f}x") for name, time in timed.milliseconds.items()]
    yield from _table([("engine", "time", "of intone's"), *rows], right=(1, 2))
    if timed.kernels:
        kernels = [
            (
                shortened(k.node),
                k.kernel,
                k.shape,
                f"{k.milliseconds:.4f}",
                f"{k.gmacs:.1f}" if k.gmacs else "",
            )
            for k in timed.kernels
        ]
        total = ("all kernels", "", "", f"{sum(k.milliseconds for k in timed.kernels):.4f}", "")
        yield ""
        yield from _table([("node", "kernel", "shape", "ms", "GMAC/s"), *kernels, total], right=(3, 4))
        yield "GMAC/s is billions of multiply-adds a second."


def _scales(scales: "Scales | None") -> tuple[str, ...]:
    spans = (scales.scale, scales.zero_point) if scales else ()
    return tuple(channels.brief(np.array(span)) for span in spans) or ("", "")


def model_facts(facts: "ModelFacts") -> Iterator[str]:
    ports = [
        (kind, p.name, f"{p.dtype}{p.shape}", p.codes, str(list(p.range)), *_scales(p.encoding))
        for kind, listed in (("input", facts.inputs), ("output", facts.outputs))
        for p in listed
    ]
    yield from _table([("", "name", "original", "integers", "range", "scale", "zero point"), *ports])
    header = (
        "node",
        "operators",
        "sums",
        "integers",
        "range",
        "scale",
        "zero point",
        "operations",
        "weights",
        "output",
    )
    layers = [
        (
            shortened(x.node),
            " ".join(dict.fromkeys(x.operators)),
            str(list(x.accumulator)) if x.accumulator else "",
            x.codes,
            str(list(x.range)),
            *_scales(x.encoding),
            f"{x.operations:,}",
            size(x.constant_bytes),
            size(x.output_bytes),
        )
        for x in facts.layers
    ]
    yield ""
    yield from _table([header, *layers], right=(7, 8, 9))
    yield from _INSPECTED
    yield ""
    yield from _table(
        [
            (
                "one sample" if facts.samples == 1 else count(facts.samples, "sample"),
                f"{facts.operations:,} operations, {facts.multiply_accumulates:,} of them multiply-adds",
            ),
            *([("lengths", _lengths(facts.lengths))] if facts.lengths else []),
            *(("runs only if", text) for text in facts.guards),
            ("results", f"{size(facts.bytes)}, if every operator's were stored"),
            ("weights", size(facts.constant_bytes)),
            (
                "memory",
                f"{size(facts.arena_bytes)} to work in, "
                f"and {size(facts.scratch_bytes)} more for each thread on {facts.target}",
            ),
        ]
    )


def onnx_facts(facts: "OnnxFacts") -> Iterator[str]:
    for name, shape in facts.inputs.items():
        yield f"input {name}: " + (
            "any shape" if shape is None else f"[{', '.join(str(n or '?') for n in shape)}]"
        )
    rows = [("operator", "nodes", "supported")]
    for x in facts.operators:
        why = next(
            (f"no, in {len(x.refused)}: {reason} ({shortened(node)})" for node, reason in x.refused.items()),
            "yes",
        )
        rows.append((x.operator, str(x.nodes), why))
    yield from _table(rows, right=(1,))
    yield "intone can quantize this model." if facts.supported else "intone cannot quantize this model."


def verification(checked: "Verification") -> Iterator[str]:
    same = f"gives exactly the interpreter's results on {checked.inputs} random and extreme inputs"
    rows = [
        (f"{name} code", same if agrees else "DIFFERS from the interpreter")
        for name, agrees in checked.targets.items()
    ]
    return _table(
        [("proof", "no input can make a calculation overflow, or an index go out of bounds"), *rows]
    )


def demo(shown: "Demo") -> Iterator[str]:
    quality, times = shown.fidelity, shown.benchmark.milliseconds
    images = f"calibrated on {shown.calibration_samples} images, tested on {quality.samples} others"
    yield f"A CNN for handwritten digits: {images}."
    yield ""
    rows = [
        ("", "float", "intone"),
        ("accuracy", f"{quality.float_accuracy:.1f}%", f"{quality.accuracy:.1f}%"),
        ("size", size(shown.float_bytes), size(shown.bytes)),
        ("time", *(f"{1000 * times[name]:.1f} us" for name in ("ONNX Runtime, float", "intone"))),
    ]
    yield from _table(rows, right=(1, 2))
    yield ""
    yield from _table(_fidelity_rows(quality)[:-1])
    yield from _SQNR
    yield ""
    yield from verification(shown.verification)
    yield ""
    yield "Next: intone quantize MODEL.onnx --data SAMPLES -o MODEL.intone"
