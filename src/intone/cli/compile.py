"""The command `compile`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from intone.cli import text
from intone.cli.app import Json, ModelFile, app
from intone.core.files import check_writable
from intone.core.system import SYSTEMS

if TYPE_CHECKING:
    from intone.export.bundle.writer import Compiled


@app.command("compile")
def compile_model(
    model: ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="Such as model.bundle.")],
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...", help="Such as avx2 or neon-dot. Default: all that each system can have."
        ),
    ] = None,
    system: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help=f"Of {', '.join(SYSTEMS)}; or such as windows for both; or all. Default: this one.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Compile a model into a bundle, which runs without a compiler."""
    from intone.export.bundle.writer import write_bundle
    from intone.model import load

    check_writable(output, keep=[model])
    text.show(write_bundle(load(model), output, _listed(target), _listed(system)), _lines, json)


def _listed(flags: list[str] | None) -> list[str] | None:
    return [name.strip() for flag in flags for name in flag.split(",")] if flags else None


def _lines(compiled: "Compiled") -> Iterator[str]:
    yield f"wrote {compiled.file}, {text.count(compiled.bytes, 'byte')}"
    yield from (f"{system}: {', '.join(targets)}" for system, targets in compiled.targets.items())
