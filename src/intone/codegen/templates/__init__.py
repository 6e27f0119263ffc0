"""The C templates."""

import functools
from typing import Any

import jinja2

from intone.codegen.lockstep import in_lockstep


@functools.cache
def environment(package: str, **settings: Any) -> jinja2.Environment:
    """For the templates of a package."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        **settings,
    )


def render(template: str, **context: Any) -> str:
    return environment("intone.codegen").get_template(template).render(context, in_lockstep=in_lockstep)
