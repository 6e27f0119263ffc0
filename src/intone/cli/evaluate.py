"""The command `eval`."""

from typing import Annotated

import typer

from intone.cli import text
from intone.cli.app import Against, Data, Json, ModelFile, Saturate, Tail, Threads, app
from intone.cli.cluster import Scheduler, connected
from intone.errors import IntoneError
from intone.model import load


@app.command("eval")
def evaluate(
    model: ModelFile,
    against: Against,
    data: Data,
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

    if restore and tail:
        raise IntoneError("--restore measures the integer part alone. Leave --tail out.")
    loaded = load(model)
    with connected(scheduler) as executor:
        if restore:
            text.show(
                restoring.restore(loaded, against, data, restore, threads, executor), text.restoration, json
            )
        else:
            text.show(
                compare.evaluate(loaded, against, data, threads, executor, tail, saturate),
                text.fidelity,
                json,
            )
