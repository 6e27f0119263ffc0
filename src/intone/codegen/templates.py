"""The C templates."""

import functools
from typing import Any

import jinja2

from intone.codegen.interleave import interleaved


@functools.cache
def environment(*packages: str, **settings: Any) -> jinja2.Environment:
    """For the templates that lie beside the code of these packages."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package, "") for package in packages]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        **settings,
    )


def render(template: str, **context: Any) -> str:
    return environment("intone.codegen").get_template(template).render(context, interleaved=interleaved)
