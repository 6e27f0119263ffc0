"""The commands with few options. Each imports what it needs when it runs, so `run` never imports ONNX."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from intone.cli import settings, text
from intone.cli.app import Json, ModelFile, ModelOrBundle, Probes, Saturate, Tail, Threads, app
from intone.core.authorship import is_bundle, is_model
from intone.core.files import check_writable
from intone.core.progress import status
from intone.core.system import expanded
from intone.errors import IntoneError, VerificationError
from intone.export import Build, Figures, Format, export
from intone.export.c.cores import AUTO, CORES

# The keys of codegen's EXPORT_TARGETS, which help cannot wait for.
TARGET_NAMES = (
    "portable, avx2, avx-vnni, avx512-vnni, avx512-vpopcnt, neon, neon-dot, neon-i8mm, cortex-m-dsp, "
    "cortex-m-helium, wasm-simd, wasm-relaxed"
)


@app.command()
def demo(json: Json = False) -> None:
    """Quantize, verify and time a small bundled model, offline."""
    from intone.cli.demo import run_demo

    result = run_demo()
    text.show(result, text.demo, json)
    raise typer.Exit(not all(result.verification.targets.values()))


@app.command()
def run(
    model: ModelOrBundle,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Photos, recordings, arrays, or folders of them.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    raw: Annotated[
        bool,
        typer.Option(
            "--raw", help="Read and save the integers as C has them: little-endian, a file for each input."
        ),
    ] = False,
    digest: Annotated[
        bool,
        typer.Option(
            "--digest", help="Print the SHA-256 of the model, and of its integer inputs and outputs."
        ),
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save every layer's integers and constants there.")
    ] = None,
    tail: Tail = None,
    saturate: Saturate = False,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Run a model or a bundle, and print the top classes or save the outputs."""
    from intone.cli import opening, running, saving
    from intone.cli.raw import Hasher
    from intone.runtime import Session

    if raw and tail:
        raise IntoneError(
            "--raw reads and saves integers, and a tail needs floats. Leave one of the two out."
        )
    loaded, rest, read = opening.model_or_bundle(model), None, [model, *(inputs := expanded(inputs))]
    loaded.refuse_language("run")
    if tail:
        from intone.evaluation.float_tail import Tail as FloatTail
        from intone.importers.onnx.model import read_model

        source = read_model(tail)
        rest, read = FloatTail(loaded, source), [*read, *source.files]
    if output:
        check_writable(output, keep=read)
    hasher = Hasher(model) if digest else None
    runs = running.run_files(Session(loaded, threads), inputs, raw, saturate)
    runs = running.hashed(runs, hasher) if hasher else runs
    if trace:
        from intone.cli.tracing import traced

        runs = traced(runs, loaded, trace)
    if not (output or json or hasher):
        for sample in runs:
            text.show(sample.decoded(loaded, rest), text.result, json)
        return
    kept = [(sample.outputs, sample.decoded(loaded, rest)) for sample in runs]
    results = [result for _, result in kept]
    if output and raw:
        saving.save_raw((codes for codes, _ in kept), output)
    elif output:
        saving.save_outputs(rest or loaded, results, output)
    if hasher:
        text.show(hasher.result(), text.digest, json)
    else:
        text.show(
            results, lambda _: [f"wrote the outputs of {text.count(len(kept), 'sample')} to {output}"], json
        )


@app.command("export")
def export_model(
    model: ModelFile,
    to: Annotated[
        Format,
        typer.Option(
            help="A C project, WebAssembly, ONNX in integers, or qdq: ONNX for other int8 runtimes."
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="PATH", help="A folder for c; a folder or a file for wasm; else a file."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="Of the files and the C functions. Default: net.")] = None,
    target: Annotated[str | None, typer.Option(help=f"One of {TARGET_NAMES}. Default: portable.")] = None,
    max_ram: Annotated[
        int | None,
        typer.Option(
            metavar="BYTES",
            help="For c: the fastest code whose arena, inputs and outputs fit. "
            "Default: the least RAM that costs little time.",
        ),
    ] = None,
    build: Annotated[
        Build,
        typer.Option(
            help="For c: a Makefile project, a CMake library, a Zephyr module or an Arduino library."
        ),
    ] = "make",
    core: Annotated[
        str,
        typer.Option(
            help=f"For c: build it for one of {', '.join(CORES)}, to measure code and stack; or none. "
            "auto takes the target's usual core, if the model is small enough for one."
        ),
    ] = AUTO,
    against: Annotated[
        Path | None,
        typer.Option(metavar="ORIGINAL", help="The ONNX or .tflite file, which qdq and --data need."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Samples, to write each node's error into the ONNX file."),
    ] = None,
    probes: Probes = None,
    json: Json = False,
) -> None:
    """Write a model for another toolchain. All formats but qdq give the same bits."""
    from intone.model import load

    if to in ("onnx", "qdq"):
        from intone.importers.onnx.file import files_of

        check_writable(output, keep=[model, data, *files_of(against)])
    elif output.suffix.lower() == ".wasm":
        check_writable(output, keep=[model])
    loaded = load(model)

    def measure(original: Path) -> Figures:
        from intone.evaluation.diagnosis import diagnose

        return diagnose(loaded, original, data, probes).by_node()

    text.show(
        export(loaded, to, output, name, target, against, measure if data else None, max_ram, build, core),
        text.written,
        json,
    )


@app.command()
def bench(
    model: ModelFile,
    against: Annotated[
        Path | None,
        typer.Option(metavar="ORIGINAL", help="The ONNX or .tflite file, to time other runtimes on."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Samples, which the other runtimes' int8 needs.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel.")] = False,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Time one call with one sample, beside ONNX Runtime and OpenVINO."""
    from intone.benchmark.timing import benchmark
    from intone.model import load

    text.show(benchmark(load(model), against, data, threads, profile), text.benchmark, json)


@app.command()
def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL.intone | MODEL.onnx | MODEL.tflite")],
    program: Annotated[bool, typer.Option("--program", help="Print the whole integer program.")] = False,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=1,32", help="The cost at these shapes. Default: one sample, at its longest."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Show a model's layers and cost, or an original's operators. It says which are supported."""
    from intone.analysis.inspection import inspect_model, inspect_onnx
    from intone.ir import format_program
    from intone.model import load

    is_onnx = not (is_model(model) or is_bundle(model))
    if shapes and (is_onnx or program):
        raise IntoneError("--shapes gives the cost of a .intone file, and does not go with --program.")
    if is_onnx:
        text.show(inspect_onnx(model), text.onnx_facts, json)
    elif program:
        text.show(format_program(load(model).program).splitlines(), list, json)
    else:
        sizes = settings.combined(None, {"shapes": shapes}).get("shapes")
        text.show(inspect_model(load(model), sizes), text.model_facts, json)


@app.command()
def verify(model: ModelFile, json: Json = False) -> None:
    """Prove again that nothing can overflow. The compiled code must also match the interpreter exactly."""
    from intone.analysis import verification
    from intone.model import load

    try:
        loaded = load(model)
    except VerificationError as error:
        status.erase()
        print(text.printable(f"error: {error}"), file=sys.stderr)
        raise typer.Exit(1) from None
    result = verification.verify(loaded)
    text.show(result, text.verification, json)
    raise typer.Exit(not all(result.targets.values()))
