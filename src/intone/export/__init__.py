"""A model for other toolchains: a C project, WebAssembly, integer ONNX, or QDQ.

Each format's module is imported when it is asked for, so exporting C never imports ONNX.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from intone.errors import IntoneError
from intone.export.written import Figures, Written
from intone.model import Model

__all__ = ["Build", "Figures", "Format", "Written", "export"]

Format = Literal["c", "wasm", "onnx", "qdq"]
Build = Literal["make", "cmake", "zephyr", "arduino"]


def export(
    model: Model,
    to: Format,
    path: Path,
    name: str | None = None,
    target: str | None = None,
    against: Path | None = None,
    measure: Callable[[Path], Figures] | None = None,
    max_ram: int | None = None,
    build: Build | None = None,
    core: str | None = None,
) -> Written:
    """Files that are there already stay whole unless this succeeds. `measure` compares with the original.

    `max_ram` is the most bytes that C may take for its arena, inputs and outputs together.
    `build` is the build system that C is laid out for. With a `core`, or "auto" for the target's usual one,
    the C is also built for that microcontroller, and the result has its `footprint`.
    """
    if max_ram is not None and (to != "c" or model.language):
        what = "a language model, whose context sets its memory" if to == "c" else f"--to {to}"
        raise IntoneError(f"--max-ram is for the layers of --to c. Leave it out for {what}.")
    if (build not in (None, "make") or core not in (None, "auto", "none")) and (to != "c" or model.language):
        what = "a language model, which reads its weights from a file" if to == "c" else f"--to {to}"
        raise IntoneError(f"--build and --core are for the firmware of --to c. Leave them out for {what}.")
    if (against or measure) and to in ("c", "wasm"):
        raise IntoneError(
            f"--against is for --to qdq and --to onnx, as is --data. Leave them out for --to {to}."
        )
    if model.language and to in ("c", "wasm"):
        from intone.export.language import writers

        return (writers.write_project if to == "c" else writers.write_module)(model, path, name, target)
    if model.language:
        raise IntoneError(
            f"--to {to} does not take a language model: ONNX has no operators for its packed weights and "
            "its cache. Use --to c or --to wasm."
        )
    if to == "c":
        from intone.export.c.project import write_project

        return write_project(model, path, name, target, max_ram, build, core)
    if to == "wasm":
        from intone.export.wasm.module import write_module

        return write_module(model, path, name, target)
    if name is not None or target is not None:
        raise IntoneError(f"--name and --target are for --to c and --to wasm. Leave them out for --to {to}.")
    if bool(against) != bool(measure) and to == "onnx":
        raise IntoneError(
            "--against and --data write each node's error into the file. Give both, or neither."
        )
    figures: Callable[[], Figures] = partial(measure, against) if measure and against else dict
    if to == "onnx":
        from intone.export.onnx.integer import write_integer_onnx

        return write_integer_onnx(model, path, figures)
    if not against:
        raise IntoneError("--to qdq needs the original model. Give it with --against MODEL.onnx.")
    from intone.export.onnx.qdq import write_qdq

    return write_qdq(model, against, path, figures)
