"""The C templates."""

import functools
from typing import Any

import jinja2

from intone.codegen.lockstep import in_lockstep


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("intone.codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context, in_lockstep=in_lockstep)
