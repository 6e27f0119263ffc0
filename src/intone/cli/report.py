"""The command `report`."""

from pathlib import Path
from typing import Annotated

import typer

from intone.cli import text
from intone.cli.app import Against, Boxes, Data, Json, Labels, ModelFile, Outputs, Probes, app, output_path
from intone.cli.cluster import Scheduler, connected
from intone.evaluation.tasks.kinds import Judging


@app.command()
def report(
    model: ModelFile,
    against: Against,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="REPORT.html", help="By default, beside the model."),
    ] = None,
    labels: Labels = None,
    outputs: Outputs = None,
    box_format: Boxes = None,
    probes: Probes = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Show where the accuracy goes, and what to try. It writes one HTML file that works offline."""
    from intone.evaluation.report import write_report
    from intone.importers.onnx.file import files_of
    from intone.model import load

    judging = Judging(labels, outputs, box_format)
    output = output_path(output, model.parent / f"{model.stem}.html", [model, data, *files_of(against)])
    with connected(scheduler) as executor:
        result = write_report(load(model), against, data, output, probes, executor, judging)
    text.show(result, lambda found: text.report(found, output), json)
