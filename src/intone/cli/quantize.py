"""The command `quantize`, whose flags are the options of the function."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from intone.cli import settings, text
from intone.cli.app import DATA_HELP, Json, app, output_path
from intone.cli.cluster import Scheduler, connected


@app.command()
@settings.with_options
def quantize(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx | MODEL.tflite | FOLDER")],
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help=f"About 100 typical inputs. {DATA_HELP}")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="MODEL.intone", help="By default, beside the model."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Any of the options below. A flag wins over it.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Print notes, and each node's scales.")
    ] = False,
    json: Json = False,
    scheduler: Scheduler = None,
    **flags: Any,
) -> None:
    """Turn an ONNX, .tflite or language model into integers. Most need no option but --data."""
    from intone.evaluation.language import summarize_text
    from intone.evaluation.summary import summarize
    from intone.quantization.language.pipeline import is_language_model, quantize_decoder
    from intone.quantization.pipeline import quantize_file

    if verbose:
        logging.getLogger("intone").setLevel(logging.DEBUG)
    options = settings.combined(config, flags)
    keep = settings.files_to_keep(model, data, config, options)
    beside = Path(f"{model.resolve()}.intone") if model.is_dir() else model.parent / f"{model.stem}.intone"
    output = output_path(output, beside, keep)
    if is_language_model(model, data):
        made = quantize_decoder(model, data, {**options, "executor": scheduler})
        made.model.save(output)
        text.show(summarize_text(made, output), text.text_summary, json)
        return
    with connected(scheduler) as executor:
        outcome = quantize_file(model, data, options, executor=executor)
    outcome.save_tail()
    outcome.model.save(output)
    text.show(summarize(outcome, output), text.summary, json)
