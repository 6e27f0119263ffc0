"""The command `eval`."""

from intone.cli import text
from intone.cli.app import Against, Data, Json, ModelFile, Threads, app
from intone.model import load


@app.command("eval")
def evaluate(
    model: ModelFile,
    against: Against,
    data: Data,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Compare the integer program's outputs with the original's."""
    from intone.analysis import evaluation

    text.show(evaluation.evaluate(load(model), against, data, threads), text.fidelity, json)
