"""Write docs/reference.md from the commands' help and from the docstrings of the public API.

Run it after changing either: python scripts/reference_docs.py
"""

import ast
import dataclasses
import inspect
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import intone
from intone.cli.entry import app
from intone.evaluation.metrics import Fidelity
from intone.evaluation.report import Report
from intone.evaluation.tuning import Tuned
from intone.model import Port
from intone.model.cost import Cost

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
RECORDS = (intone.Model, Port, Cost, Fidelity, Report, Tuned)  # whose fields callers read
WIDTH = 100  # of a signature on one line

INTRODUCTION = """\
# Reference

<!-- Written by scripts/reference_docs.py. Edit the help texts and docstrings, not this page. -->

Every command and every public name. [Usage](usage.md) shows them at work, and
[Quantization](quantization.md#options) says when to change each option.
"""

COMMANDS = """\
## Commands

`intone COMMAND --help` prints the same, and `intone --version` the version. A user's error exits 2, and a
failed check exits 1.
"""

PYTHON = """\
## Python

The public API is what `import intone` gives. The packages below it may change.
"""

FIELDS = """\
## Fields

Of what those functions return. All are read-only. A `Port` is one of a model's inputs or outputs.
"""


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


@dataclasses.dataclass(frozen=True)
class Parameter:
    """Read from a command's annotations, since Typer's own objects change from one version to the next."""

    name: str
    kind: Any
    info: Any
    is_required: bool

    @staticmethod
    def all_of(function: Any) -> Iterator["Parameter"]:
        for parameter in inspect.signature(function, eval_str=True).parameters.values():
            if typing.get_origin(parameter.annotation) is typing.Annotated:
                kind, info = typing.get_args(parameter.annotation)
                kind = typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind
                yield Parameter(parameter.name, kind, info, parameter.default is parameter.empty)

    @property
    def is_argument(self) -> bool:
        return isinstance(self.info, typer.models.ArgumentInfo)

    @property
    def flags(self) -> list[str]:
        given = [flag for flag in (self.info.default, *self.info.param_decls) if isinstance(flag, str)]
        dashed = self.name.replace("_", "-")
        return given or [f"--{dashed}/--no-{dashed}" if self.kind is bool else f"--{dashed}"]

    def usage(self, every_flag: bool) -> str:
        if self.is_argument:
            return self.info.metavar
        choices = (
            "|".join(typing.get_args(self.kind)) if typing.get_origin(self.kind) is typing.Literal else ""
        )
        value = (
            self.info.metavar or choices or {bool: "", int: "N", float: "X"}.get(self.kind, self.name.upper())
        )
        return f"{', '.join(self.flags) if every_flag else self.flags[-1]} {value}".strip()

    @property
    def meaning(self) -> str:
        repeats = typing.get_origin(self.kind) is list and not self.is_argument
        return (self.info.help or "") + (" May be repeated." if repeats else "")


def command_section(name: str, function: Any) -> Iterator[str]:
    parameters = list(Parameter.all_of(function))
    needed = [parameter.usage(every_flag=False) for parameter in parameters if parameter.is_required]
    yield from (f"### intone {name}", "", f"    {' '.join(['intone', name, *needed])} [OPTIONS]", "")
    yield from (inspect.cleandoc(function.__doc__), "", "| argument | meaning |", "|---|---|")
    for parameter in (
        parameter for parameter in parameters if parameter.meaning or not parameter.is_argument
    ):
        yield f"| `{cell(parameter.usage(every_flag=True))}` | {cell(parameter.meaning)} |"
    yield ""


def spelled(annotation: ast.expr) -> str:
    """A name that is imported only for type checking is quoted. To users, an `Interface` is a Model."""
    return ast.unparse(annotation).strip("'").replace("Interface", "Model")


def signature(name: str, function: Any) -> str:
    """As the source spells it, which does not change with Python's version."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    sources = {node.arg: node.annotation for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(text.startswith("*") for text in parameters):
            parameters.append("*")
        if annotation := sources[parameter.name]:
            stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            parameters.append(f"{stars}{parameter.name}: {spelled(annotation)}{default}")
    gives = f" -> {spelled(definition.returns)}".removesuffix(" -> None") if definition.returns else ""
    line = f"{name}({', '.join(parameters)}){gives}"
    if len(line) > WIDTH:
        line = "\n".join([f"{name}(", *(f"    {text}," for text in parameters), f"){gives}"])
    return textwrap.indent(line, "    ")


def entry(title: str, function: Any, documented: Any) -> Iterator[str]:
    text = inspect.getdoc(documented)
    assert text, f"{title} needs a docstring"
    yield from (f"### {title}", "")
    if function:
        yield from (signature(title, function), "")
    yield from (text, "")


def python_section(name: str) -> Iterator[str]:
    public = getattr(intone, name)
    if not inspect.isclass(public):
        yield from entry(f"intone.{name}", public, public)
        return
    is_made_by_callers = "__init__" in vars(public) and not dataclasses.is_dataclass(public)
    yield from entry(f"intone.{name}", is_made_by_callers and public.__init__, public)
    for member, function in (item for kind in reversed(public.__mro__[:-1]) for item in vars(kind).items()):
        if inspect.isfunction(function) and not member.startswith("_"):
            yield from entry(f"{name}.{member}", function, function)


def record_section(record: type) -> Iterator[str]:
    lines = inspect.getsource(record).splitlines()
    definition = ast.parse("\n".join(lines)).body[0]
    assert isinstance(definition, ast.ClassDef)
    yield from (f"### {record.__name__}", "", "| field | type | note |", "|---|---|---|")
    for field in (node for node in definition.body if isinstance(node, ast.AnnAssign)):
        note = lines[field.lineno - 1].partition("  # ")[2]
        yield f"| `{spelled(field.target)}` | `{cell(spelled(field.annotation))}` | {cell(note)} |"
    yield ""


def page() -> str:
    commands = {
        command.name or command.callback.__name__: command.callback for command in app.registered_commands
    }
    functions_first = sorted(intone.__all__, key=lambda name: (name[0].isupper(), "Error" in name, name))
    lines = [
        INTRODUCTION,
        COMMANDS,
        *(line for name in sorted(commands) for line in command_section(name, commands[name])),
        PYTHON,
        *(line for name in functions_first for line in python_section(name)),
        FIELDS,
        *(line for record in RECORDS for line in record_section(record)),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_bytes(page().encode())
