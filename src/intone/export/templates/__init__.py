"""The templates of exported files."""

import functools
from pathlib import Path
from typing import Any

import jinja2

from intone.codegen import comment


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("intone.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["comment"] = comment
    return environment


def write(path: Path, template: str, **context: Any) -> None:
    """Piece by piece, since a large model's constants make a very long text."""
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(_environment().get_template(template).generate(context))
