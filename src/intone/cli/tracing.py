"""The folder of `run --trace`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from intone.analysis.tracing import Tracer
from intone.cli.running import Run
from intone.core.authorship import checksum
from intone.core.files import check_replaceable, staging
from intone.errors import IntoneError
from intone.model import Interface, Model

_CHECKSUMS = ".intone-checksums"  # arrays have no room for a stamp


def traced(runs: Iterable[Run], model: Interface, folder: Path) -> Iterator[Run]:
    """The same runs. The folder gets their golden vectors once the last has passed."""
    if not isinstance(model, Model):
        raise IntoneError("--trace needs the program, which a bundle does not hold. Give the .intone file.")
    known = _table(folder / _CHECKSUMS)

    def is_traced(file: Path) -> bool:
        return file.name == _CHECKSUMS or _entry(file, folder) in known.items()

    with staging(folder, lambda place: check_replaceable(place, is_traced)) as stage:
        tracer = Tracer(model.program, stage)
        for run in runs:
            tracer.add(run.sample, run.inputs)
            yield run
        tracer.finish()
        written = dict(sorted(_entry(file, stage) for file in stage.rglob("*") if file.is_file()))
        (stage / _CHECKSUMS).write_bytes(json.dumps(known | written, indent=1).encode())


def _entry(file: Path, folder: Path) -> tuple[str, str]:
    with file.open("rb") as content:
        return file.relative_to(folder).as_posix(), checksum(content)


def _table(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
