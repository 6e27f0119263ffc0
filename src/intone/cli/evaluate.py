"""The command `eval`."""

from intone.cli import text
from intone.cli.app import Against, Data, Json, ModelFile, Tail, Threads, app
from intone.cli.cluster import Scheduler, connected
from intone.model import load


@app.command("eval")
def evaluate(
    model: ModelFile,
    against: Against,
    data: Data,
    tail: Tail = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Compare the integer program's outputs with the original's."""
    from intone.analysis import evaluation

    with connected(scheduler) as executor:
        result = evaluation.evaluate(load(model), against, data, threads, executor, tail)
    text.show(result, text.fidelity, json)
