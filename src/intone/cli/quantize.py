"""The command `quantize`, whose flags are the options of the function."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from intone.cli import settings, text
from intone.cli.app import DATA_HELP, Json, app, output_path
from intone.cli.cluster import Scheduler, connected

OWN = ("context", "model", "data", "output", "config", "verbose", "json", "scheduler")  # the rest are options


def _flag(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


@app.command()
def quantize(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    data: Annotated[Path | None, _flag("PATH", f"About 100 typical inputs. {DATA_HELP}")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="MODEL.intone", help="By default, beside the model."),
    ] = None,
    config: Annotated[
        Path | None, _flag("FILE.toml", "Any of the options below. A flag wins over it.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Print notes, and each node's scales.")
    ] = False,
    json: Json = False,
    scheduler: Scheduler = None,
    mean: Annotated[str | None, _flag("R,G,B", "Subtracted from a photo's pixels, on a 0..1 scale.")] = None,
    std: Annotated[str | None, _flag("R,G,B", "Then divides them.")] = None,
    bgr: Annotated[
        bool | None, typer.Option("--bgr/--rgb", help="The model's channel order. Default: RGB.")
    ] = None,
    resize: Annotated[
        str | None, _flag("crop|stretch|letterbox", "How a photo gets its size. Default: crop.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        _flag("INPUT=1,3,224,224", "Sizes that the model leaves open; or 'INPUT=batch,tokens<=512'."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        _flag("INPUT:KEY=VALUE,...", "Its range, or a device's dtype, scale, zero_point and layout."),
    ] = None,
    state: Annotated[
        list[str] | None,
        _flag("OUTPUT=INPUT", "An output that is fed back, and so shares the input's encoding."),
    ] = None,
    pooling: Annotated[
        str | None, _flag("mean|cls", "Append a sentence embedding, made from the token vectors.")
    ] = None,
    normalize: Annotated[bool | None, typer.Option(help="Give that embedding the length 1.")] = None,
    cut: Annotated[str | None, _flag("TENSOR,...", "Quantize only up to these tensors.")] = None,
    tail: Annotated[str | None, _flag("TAIL.onnx", "Write what follows the cut here, in float.")] = None,
    weight_bits: Annotated[
        str | None, _flag("2..8|16", "Default: 8, and 16 where 8 measurably fails.")
    ] = None,
    activation_bits: Annotated[str | None, _flag("2..8|16", "Default: likewise.")] = None,
    output_bits: Annotated[str | None, _flag("8|16|32", "Default: as wide as costs nothing.")] = None,
    weight_scheme: Annotated[str | None, _flag("symmetric|affine", "Default: symmetric.")] = None,
    activation_scheme: Annotated[str | None, _flag("affine|symmetric", "Default: affine.")] = None,
    granularity: Annotated[
        str | None, _flag("channel|tensor|N", "What shares a scale; N input channels a slice.")
    ] = None,
    calibrator: Annotated[
        str | None, _flag("NAME", "mse (default), minmax, moving-average, percentile, entropy or sigma.")
    ] = None,
    percentile: Annotated[str | None, _flag("P", "For the calibrator percentile. Default: 99.99.")] = None,
    sigma_lambda: Annotated[
        str | None, _flag("L", "For the calibrator sigma: deviations. Default: 8.")
    ] = None,
    momentum: Annotated[str | None, _flag("M", "For the calibrator moving-average. Default: 0.9.")] = None,
    balance: Annotated[
        bool | None, typer.Option(help="A scale for each activation channel. Default: on.")
    ] = None,
    rounding: Annotated[str | None, _flag("gptq|nearest", "Of weights. Default: gptq.")] = None,
    bias_correction: Annotated[str | None, _flag("iterative|regular|none", "Default: iterative.")] = None,
    requantize: Annotated[str | None, _flag("narrow|wide|shift", "Default: narrow.")] = None,
    layers: Annotated[
        list[str] | None, _flag("GLOB:KEY=VALUE,...", "Options for some nodes or operators.")
    ] = None,
    statistics: Annotated[
        str | None, _flag("FILE", "Keep the float model's statistics here, or reuse them.")
    ] = None,
) -> None:
    """Compile an ONNX model into a proven integer program."""
    from intone.evaluation.summary import summarize
    from intone.quantization.pipeline import quantize_file

    if verbose:
        logging.getLogger("intone").setLevel(logging.DEBUG)
    options = settings.combined(
        config, {name: value for name, value in context.params.items() if name not in OWN}
    )
    keep = settings.files_to_keep(model, data, config, options)
    output = output_path(output, model.parent / f"{model.stem}.intone", keep)
    with connected(scheduler) as executor:
        outcome = quantize_file(model, data, options, executor=executor)
    outcome.save_tail()
    outcome.model.save(output)
    text.show(summarize(outcome, output), text.summary, json)
