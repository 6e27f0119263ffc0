"""A script that renders a stranger's chat template: JSON on stdin, and the text or an error on stdout.

Jinja's sandbox keeps a template from Python's objects, but not from `10**10**10`. Only a process can be
stopped in the middle of that.
"""

import json
import runpy
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_NOW = datetime(2025, 1, 1)  # a file, a prompt and a seed name one text, on any day


class _Generation(Extension):
    """Marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Sandbox(ImmutableSandboxedEnvironment):
    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Jinja's own would render it as nothing, and go on."""
        _refuse(f"the attribute {attribute!r} of a {type(obj).__name__} is unsafe")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own sorts the keys and escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _rendered(template: str, variables: dict[str, Any], most_characters: int) -> str:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: _NOW.strftime(form))
    del sandbox.filters["random"], sandbox.globals["lipsum"]  # they differ from run to run
    text = sandbox.from_string(template).render(variables)
    if len(text) > most_characters:
        _refuse(f"it writes over {most_characters:,} characters")
    return text.encode().decode()  # fails for half of a surrogate pair


def _main(seconds: int, most_bytes: int, most_characters: int) -> None:
    runpy.run_path(str(Path(__file__).with_name("system.py")))["limit_this_process"](seconds, most_bytes)
    template, variables = json.load(sys.stdin.buffer)
    try:
        answer = {"text": _rendered(template, variables, most_characters)}
    except MemoryError:
        answer = {"error": f"it needs over {most_bytes >> 20} MB of memory"}
    except Exception as error:  # a template can cause any
        answer = {"error": str(error)[:300]}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
