"""The command `tune`, which has the flags of `quantize` too."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from intone.cli import settings, text
from intone.cli.app import DATA_HELP, Json, app, output_path
from intone.cli.cluster import Scheduler, connected


@app.command()
@settings.with_options
def tune(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx | MODEL.tflite")],
    data: Annotated[
        Path,
        typer.Option(metavar="PATH", help=f"Some hundreds of samples; a third is held back. {DATA_HELP}"),
    ],
    max_drop: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="The percentage points of accuracy that may be lost; without labels, of top classes.",
        ),
    ] = None,
    min_sqnr: Annotated[
        float | None,
        typer.Option(
            metavar="DB",
            help="The least ratio of any output to its error: under 20 dB is poor, over 30 good.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="MODEL.intone", help="By default, beside the model."),
    ] = None,
    save_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="For the options found. By default, MODEL.tuned.toml."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Options to start from. A flag wins over it.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print notes, and each try.")] = False,
    json: Json = False,
    scheduler: Scheduler = None,
    **flags: Any,
) -> None:
    """Quantize, with more bits only where they are needed. It keeps to a budget of accuracy."""
    from intone.evaluation import tuning
    from intone.evaluation.budget import Budget

    if verbose:
        logging.getLogger("intone").setLevel(logging.INFO)
    budget, options = Budget(max_drop, min_sqnr), settings.combined(config, flags)
    keep = settings.files_to_keep(model, data, config, options)
    output = output_path(output, model.parent / f"{model.stem}.intone", keep)
    save_config = output_path(save_config, output.parent / f"{output.stem}.tuned.toml", [*keep, output])
    with connected(scheduler) as executor:
        tuned = tuning.tune(model, data, options, budget, executor)
    tuned.outcome.save_tail()
    tuned.model.save(output)
    tuned.save_config(save_config)
    text.show(tuned, lambda result: text.tuning(result, output, save_config), json)
    raise typer.Exit(not tuned.met)
