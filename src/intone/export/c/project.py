"""A C project: a header, one source file, a self-test, and the files of a build system."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone.codegen import Target, emit
from intone.codegen.operands import made
from intone.codegen.scalars import literal
from intone.core.authorship import stamp
from intone.core.files import as_path, staging
from intone.errors import IntoneError
from intone.export import templates
from intone.export.c import selftest
from intone.export.c.builds import layout
from intone.export.c.constants import Initializer
from intone.export.c.cores import checked_core, is_worth_building
from intone.export.c.footprint import measure
from intone.export.c.interface import arena_alignment, buffers, checked_name, checked_target
from intone.export.written import Written
from intone.model import Model


@dataclass(frozen=True)
class Library:
    """The header and the source file."""

    context: dict[str, Any]
    flash_bytes: int
    arena_bytes: int
    ram_bytes: int  # of an arena that holds the inputs and the outputs too

    @staticmethod
    def of(model: Model, name: str, target: Target, budget: int | None) -> "Library":
        emitted, (inputs, outputs) = emit(model.program, target, linked=True, budget=budget), buffers(model)
        constants = [Initializer(made(array)) for _, array in emitted.constants]
        alignment = arena_alignment(target)
        arena_bytes = max(emitted.arena_bytes + emitted.scratch_bytes, alignment)  # C has no empty arrays
        ram_bytes = max(emitted.ram_bytes, arena_bytes)
        context = {
            "name": name,
            "NAME": name.upper(),
            "target": target,
            "inputs": inputs,
            "outputs": outputs,
            "symbols": model.program.lengths,
            "guards": model.program.guards,
            "network": emitted.source,
            "constants": dict(enumerate(constants)),
            "arena_bytes": arena_bytes,
            "ram_bytes": ram_bytes,
            "ports": emitted.ports,
            "scratch_bytes": emitted.scratch_bytes,
            "alignment": alignment,
        }
        return Library(context, sum(constant.nbytes for constant in constants), arena_bytes, ram_bytes)

    def write(self, folder: Path) -> None:
        for kind in "hc":
            templates.write(folder / f"{self.context['name']}.{kind}", f"net.{kind}.j2", **self.context)


def write_project(
    model: Model,
    folder: Path,
    name: str | None,
    target_name: str | None,
    max_ram: int | None,
    build: str | None,
    core_name: str | None,
) -> Written:
    name, target = checked_name(name), checked_target(target_name)
    files, core = layout(build, name, as_path(folder)), checked_core(core_name, target)
    with staging(folder) as stage:
        library = Library.of(model, name, target, max_ram)
        if max_ram is not None and library.ram_bytes > max_ram:
            raise IntoneError(
                f"--max-ram cannot be {max_ram}: the least for this model on the target {target.name} is "
                f"{library.ram_bytes} bytes, with its inputs and outputs. {_less_ram(model, target)}"
            )
        if core and not is_worth_building(core_name, library.flash_bytes + library.ram_bytes):
            core = None
        cases = selftest.cases(model.program)
        for file, template in files.items():
            (stage / file).parent.mkdir(parents=True, exist_ok=True)
            templates.write(stage / file, template, cases=cases, literal=literal, **library.context)
            stamp(stage / file)
        source = next(file for file, template in files.items() if template.endswith("net.c.j2"))
        footprint = measure(stage / source, core) if core else None
    paths = [str(folder / file) for file in files]
    return Written(paths, target.name, library.flash_bytes, library.arena_bytes, library.ram_bytes, footprint)


def _less_ram(model: Model, target: Target) -> str:
    if not target.memory.in_place:
        return "Allow that, or take a target that plans for size, such as portable."
    if model.program.symbols:
        return "Allow that, or quantize it with fixed shapes, so that layers can share memory."
    return "Allow that, or quantize it with smaller inputs or activations of fewer bits."
