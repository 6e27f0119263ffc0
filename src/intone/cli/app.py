"""The application, and the arguments that its commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from intone.core.files import check_replaceable, check_writable
from intone.core.progress import status
from intone.core.version import __version__
from intone.evaluation.tasks.kinds import BoxFormat, OutputKind

_Function = TypeVar("_Function", bound=Callable[..., Any])

_IN_ORDER_OF_USE = (
    "demo",
    "quantize",
    "run",
    "generate",
    "eval",
    "report",
    "tune",
    "bench",
    "inspect",
    "verify",
    "compile",
    "export",
)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=_IN_ORDER_OF_USE.index)


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """Its arguments are in order, and its libraries are still to be imported."""
        status.show("Loading")
        try:
            return super().invoke(ctx)
        finally:
            status.erase()


class _App(typer.Typer):
    def command(self, name: str | None = None, **settings: Any) -> Callable[[_Function], _Function]:
        settings["cls"] = _Command
        return super().command(name, **settings)


app = _App(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DATA_HELP = "An .npz, .npy or .csv file, a photo, a recording, or a folder of such. Subfolders are classes."
DATA_HELP += " For a language model, a text file."

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.intone")]
ModelOrBundle = Annotated[Path, typer.Argument(metavar="MODEL.intone | BUNDLE")]
Against = Annotated[Path, typer.Option(metavar="ORIGINAL", help="The original model: ONNX or .tflite.")]
Data = Annotated[Path, typer.Option(metavar="PATH", help=DATA_HELP)]
Tail = Annotated[
    Path | None,
    typer.Option(metavar="TAIL.onnx", help="The float rest of a model that was cut, to run after it."),
]
Labels = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="For photos: a COCO file, or a folder of YOLO's text files, of masks or of targets.",
    ),
]
Outputs = Annotated[
    OutputKind | None, typer.Option(help="What the first output holds, where its shape leaves that open.")
]
Boxes = Annotated[
    BoxFormat | None, typer.Option(help="A detector's four numbers, where they leave that open.")
]
Probes = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Measure each layer on N of the samples. Default: 8 to 128, by the model's size."
    ),
]
Threads = Annotated[int | None, typer.Option(help="By default, every core that this process may use.")]
Saturate = Annotated[
    bool, typer.Option("--saturate", help="Clip inputs far outside the calibrated range, and do not stop.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


def output_path(named: Path | None, default: Path, keep: Iterable[object]) -> Path:
    """Where to write. Only a file that the user named may be one of their own."""
    check_writable(named or default, keep)
    if named is None:
        check_replaceable(default)
    return named or default


def _version(wanted: bool) -> None:
    if wanted:
        print(f"intone {__version__}")
        raise typer.Exit


@app.callback()
def intone(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compile a neural network into integer operations that cannot overflow, and run it."""
