"""Rendering the templates of C."""

import functools
import re
from typing import Any

import jinja2

from intone.codegen.scalars import format_scalar, literal
from intone.codegen.vectors import Interleave, format_statements, load


@functools.cache
def environment(*packages: str) -> jinja2.Environment:
    """For the templates that lie beside the code of these packages."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package, "") for package in packages]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.globals.update(Interleave=Interleave, format_statements=format_statements, load=load)
    templates.filters.update(comment=comment, literal=literal, bare=format_scalar)
    return templates


def render(template: str, **context: Any) -> str:
    """Every template here sees the macros of kernels/parts.j2 as `parts`."""
    templates = environment("intone.codegen")
    templates.globals["parts"] = templates.get_template("kernels/parts.j2").module
    return templates.get_template(template).render(context)


def comment(name: str) -> str:
    """A name from the model, with nothing left that could end a comment or a line."""
    return re.sub(r"[^A-Za-z0-9_./:;,+\- ]", "_", name)[:80]
