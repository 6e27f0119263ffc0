"""The command `eval`."""

from typing import Annotated

import typer

from intone.cli import text
from intone.cli.app import (
    Against,
    Boxes,
    Data,
    Json,
    Labels,
    ModelFile,
    Outputs,
    Saturate,
    Tail,
    Threads,
    app,
)
from intone.cli.cluster import Scheduler, connected
from intone.errors import IntoneError
from intone.evaluation.tasks.kinds import Judging


@app.command("eval")
def evaluate(
    model: ModelFile,
    against: Against,
    data: Data,
    labels: Labels = None,
    outputs: Outputs = None,
    box_format: Boxes = None,
    restore: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Simulate the model with these nodes or operators in float."),
    ] = None,
    tail: Tail = None,
    saturate: Saturate = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Compare the quantized model's outputs with the original's."""
    from intone.evaluation import compare, restoring
    from intone.model import load

    judging = Judging(labels, outputs, box_format)
    if restore and judging.is_asked:
        raise IntoneError("--restore compares the outputs as numbers. Leave --labels and its flags out.")
    if restore and tail:
        raise IntoneError("--restore measures the integer part alone. Leave --tail out.")
    loaded = load(model)
    if loaded.language:
        from intone.evaluation.language import evaluate_text

        others = {"--labels": labels, "--outputs": outputs, "--box-format": box_format, "--restore": restore}
        given = {**others, "--tail": tail, "--saturate": saturate, "--scheduler": scheduler}
        text.show(evaluate_text(loaded, against, data, threads, given), text.text_fidelity, json)
        return
    with connected(scheduler) as executor:
        if restore:
            text.show(
                restoring.restore(loaded, against, data, restore, threads, executor), text.restoration, json
            )
        else:
            text.show(
                compare.evaluate(loaded, against, data, threads, executor, tail, saturate, judging),
                text.fidelity,
                json,
            )
