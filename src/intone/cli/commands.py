"""Every command but `quantize`. Each imports what it needs when it runs, so `run` never imports ONNX."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from intone.cli import settings, text
from intone.cli.app import DATA_HELP, Json, ModelFile, Threads, app
from intone.errors import IntoneError, VerificationError
from intone.files import check_writable
from intone.ir import format_program
from intone.model import load
from intone.runtime import Session


@app.command()
def demo(json: Json = False) -> None:
    """Quantize, verify and time a small bundled model, offline."""
    from intone.analysis.demo import run_demo

    result = run_demo()
    text.show(result, text.demo, json)
    raise typer.Exit(not all(result.verification.targets.values()))


@app.command()
def run(
    model: ModelFile,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Photos, arrays, or folders of them.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Run a model, and print each sample's top classes or save its outputs."""
    from intone.analysis.running import run_files, save_outputs

    if output:
        check_writable(output, keep=[model, *inputs])
    session = Session(load(model), threads)
    results = run_files(session, inputs)
    if output or json:
        kept = list(results)
        if output:
            save_outputs(session.model, kept, output)
        text.show(
            kept, lambda _: [f"wrote the outputs of {text.count(len(kept), 'sample')} to {output}"], json
        )
    for result in results:
        text.show(result, text.result, json)


@app.command("eval")
def evaluate(
    model: ModelFile,
    against: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="The original model.")],
    data: Annotated[Path, typer.Option(metavar="PATH", help=DATA_HELP)],
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Compare the integer program's outputs with the original's."""
    from intone.analysis import evaluation

    text.show(evaluation.evaluate(load(model), against, data, threads), text.fidelity, json)


@app.command()
def bench(
    model: ModelFile,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL.onnx", help="Also time the peers on this.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Samples, which the peers' int8 needs.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel.")] = False,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Time one call with one sample, beside ONNX Runtime and OpenVINO."""
    from intone.analysis.benchmark import benchmark

    text.show(benchmark(load(model), against, data, threads, profile), text.benchmark, json)


@app.command()
def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL.intone | MODEL.onnx")],
    program: Annotated[bool, typer.Option("--program", help="Print the whole integer program.")] = False,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=1,32", help="The cost at these shapes. Default: one sample, at its longest."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Show a model's layers and cost, or whether an ONNX file's operators are supported."""
    from intone.analysis.inspection import inspect_model, inspect_onnx

    is_onnx = model.suffix.lower() == ".onnx"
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
    """Repeat the proof, and compare every target that this machine can run with the reference."""
    from intone.analysis import verification

    try:
        loaded = load(model)
    except VerificationError as error:
        print(text.printable(f"error: {error}"), file=sys.stderr)
        raise typer.Exit(1) from None
    result = verification.verify(loaded)
    text.show(result, text.verification, json)
    raise typer.Exit(not all(result.targets.values()))
