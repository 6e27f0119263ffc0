"""The templates of exported files."""

from pathlib import Path
from typing import Any

from intone.codegen.templates import environment


def rendered(template: str, **context: Any) -> str:
    return environment("intone.export.c", "intone.export.bundle").get_template(template).render(context)


def write(path: Path, template: str, **context: Any) -> None:
    """Piece by piece, since a large model's constants make a very long text."""
    templates = environment("intone.export.c", "intone.export.wasm", "intone.export.language")
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(templates.get_template(template).generate(context))
