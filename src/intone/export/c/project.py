"""A C project: a header, one source file, a self-test and a Makefile."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone.codegen import Target, emit
from intone.codegen.operands import made
from intone.codegen.scalars import literal
from intone.core.authorship import stamp
from intone.core.files import staging
from intone.export import templates
from intone.export.c import selftest
from intone.export.c.constants import Initializer
from intone.export.c.interface import arena_alignment, buffers, checked_name, checked_target
from intone.export.written import Written
from intone.model import Model


@dataclass(frozen=True)
class Library:
    """The header and the source file."""

    context: dict[str, Any]
    flash_bytes: int
    arena_bytes: int

    @staticmethod
    def of(model: Model, name: str, target: Target) -> "Library":
        emitted, (inputs, outputs) = emit(model.program, target, linked=True), buffers(model)
        constants = [Initializer(made(array)) for _, array in emitted.constants]
        alignment = arena_alignment(target)
        arena_bytes = max(emitted.arena_bytes + emitted.scratch_bytes, alignment)  # C has no empty arrays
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
            "scratch_bytes": emitted.scratch_bytes,
            "alignment": alignment,
        }
        return Library(context, sum(constant.nbytes for constant in constants), arena_bytes)

    def write(self, folder: Path) -> None:
        for kind in "hc":
            templates.write(folder / f"{self.context['name']}.{kind}", f"net.{kind}.j2", **self.context)


def write_project(model: Model, folder: Path, name: str | None, target_name: str | None) -> Written:
    name, target = checked_name(name), checked_target(target_name)
    with staging(folder) as stage:
        library = Library.of(model, name, target)
        library.write(stage)
        cases = selftest.cases(model.program)
        templates.write(
            stage / "selftest.c", "selftest.c.j2", cases=cases, literal=literal, **library.context
        )
        templates.write(stage / "Makefile", "Makefile.j2", **library.context)
        for file in list(stage.iterdir()):
            stamp(file)
    files = [str(folder / file) for file in (f"{name}.h", f"{name}.c", "selftest.c", "Makefile")]
    return Written(files, target.name, library.flash_bytes, library.arena_bytes)
