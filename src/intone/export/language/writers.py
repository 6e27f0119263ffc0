"""The files of each format. Both have the weights and the tokenizer beside them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from intone.core.authorship import stamp
from intone.core.files import check_replaceable, staging
from intone.errors import IntoneError
from intone.export import templates
from intone.export.c.interface import checked_name, checked_target
from intone.export.language import selftest
from intone.export.language.library import SUFFIX, Library
from intone.export.wasm.module import TARGETS, check_fits, linked, module_path
from intone.export.wasm.package import TYPES_SUFFIX, beside_loader, write_manifest
from intone.export.written import Written
from intone.model import Model

_TOKENIZER = "tokenizer.json"


def write_project(model: Model, folder: Path, name: str | None, target_name: str | None) -> Written:
    name, target = checked_name(name), checked_target(target_name)
    sources, weights = (f"{name}.h", f"{name}.c", "selftest.c", "Makefile"), name + SUFFIX
    with _with_tokenizer(model, folder) as stage:
        library = Library.of(model, name, target)
        library.write(stage, stage / weights)
        cases = {"pieces": selftest.pieces(model, library.weights.nbytes), "settings": selftest.SETTINGS}
        templates.write(stage / "selftest.c", "text_selftest.c.j2", **cases, **library.context)
        templates.write(stage / "Makefile", "Makefile.j2", **library.context)
        for file in sources:
            stamp(stage / file)
    files = [str(folder / file) for file in (*sources, weights, _TOKENIZER)]
    return Written(files, target.name, library.flash_bytes, library.arena_bytes)


def write_module(model: Model, path: Path, name: str | None, target_name: str | None) -> Written:
    """`path` is the module, or a folder for it, which becomes a package."""
    module, target = module_path(path, name), checked_target(target_name, TARGETS)
    loader, types, weights = map(module.with_suffix, (".mjs", TYPES_SUFFIX, SUFFIX))
    files = [module, loader, types, weights, module.with_name(_TOKENIZER)]
    with _with_tokenizer(model, module.parent, path) as stage, tempfile.TemporaryDirectory(dir=stage) as own:
        library, build = Library.of(model, "net", target), Path(own)
        check_fits(library.flash_bytes + library.arena_bytes, "fewer weight bits or a shorter context")
        library.write(build, stage / weights.name)
        templates.write(build / "module.c", "text_module.c.j2", **library.context)
        linked(build, target).replace(stage / module.name)
        urls = {"module_url": beside_loader(module), "weights_url": beside_loader(weights)}
        templates.write(stage / loader.name, "text_loader.mjs.j2", **urls, **library.context)
        templates.write(stage / types.name, "text_loader.d.mts.j2", **library.context)
        stamp(stage / loader.name)
        stamp(stage / types.name)
        manifest, notes = ([], []) if module == path else write_manifest(stage, module, files)
    written = list(map(str, files + manifest))
    return Written(written, target.name, library.flash_bytes, library.arena_bytes, notes=notes)


@contextmanager
def _with_tokenizer(model: Model, folder: Path, named: Path | None = None) -> Iterator[Path]:
    """Stages files. A tokenizer has no room for a stamp, so it replaces only its equal."""
    assert model.language
    tokenizer = model.language.tokenizer.encode()

    def check(place: Path) -> None:
        if place.name == _TOKENIZER:
            if place.is_file() and place.read_bytes() != tokenizer:
                raise IntoneError(
                    f"cannot write {place}: another tokenizer is there already. "
                    "Move it away, or write elsewhere."
                )
            check_replaceable(place, lambda _: True)
        elif place != named:
            check_replaceable(place)

    with staging(folder, check) as stage:
        check(folder / _TOKENIZER)  # before the work
        (stage / _TOKENIZER).write_bytes(tokenizer)
        yield stage
