"""A WebAssembly module with no imports and fixed memory, and a JavaScript loader for it, with types."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from intone.codegen import Target
from intone.codegen.toolchain import run_compiler
from intone.core import dims
from intone.core.authorship import stamp
from intone.core.files import check_replaceable, staging
from intone.errors import IntoneError
from intone.export import templates
from intone.export.c.interface import Buffer, checked_name, checked_target
from intone.export.c.project import Library
from intone.export.wasm.package import TYPES_SUFFIX, beside_loader, write_manifest
from intone.export.written import Written
from intone.model import Model

TARGETS = ("portable", "wasm-simd", "wasm-relaxed")
_STACK_BYTES = 64 << 10  # kernels keep only a tile of sums there
_MOST_BYTES = (2 << 30) - (16 << 20)  # addresses are signed 32-bit numbers in JavaScript
_FLAGS = ("-target", "wasm32-freestanding", "-O2", "-g0", "-ffreestanding", "-fno-stack-protector")
_LINK = ("--no-entry", "--no-growable-memory", "--stack-first", "--strip-all", f"-zstack-size={_STACK_BYTES}")


def write_module(model: Model, path: Path, name: str | None, target_name: str | None) -> Written:
    """`path` is the module, or a folder for it, which becomes a package. The loader goes beside it."""
    module, target = module_path(path, name), checked_target(target_name, TARGETS)
    files = [module, loader := module.with_suffix(".mjs"), types := module.with_suffix(TYPES_SUFFIX)]

    def check(place: Path) -> None:
        if place != path:
            check_replaceable(place)

    with staging(module.parent, check) as stage, tempfile.TemporaryDirectory(dir=stage) as scratch:
        # With all the memory that a module can have, it takes the fastest way.
        library, build = Library.of(model, "net", target, _MOST_BYTES), Path(scratch)
        inputs, outputs = library.context["inputs"], library.context["outputs"]
        needed = library.flash_bytes + library.arena_bytes + sum(x.value.nbytes for x in inputs + outputs)
        check_fits(needed, "smaller shapes")
        library.write(build)
        templates.write(build / "module.c", "module.c.j2", **library.context)
        linked(build, target).replace(stage / module.name)
        facts = {
            "inputs": list(map(_described, inputs)),
            "outputs": list(map(_described, outputs)),
            "lengths": [{"name": x.name, "least": x.least, "most": x.bound} for x in model.program.lengths],
            "classes": model.classes,
        }
        quoted = {key: json.dumps(value) for key, value in facts.items()}
        templates.write(stage / loader.name, "loader.mjs.j2", url=beside_loader(module), **quoted)
        lengths = [json.dumps(x.name) for x in model.program.lengths]
        templates.write(stage / types.name, "loader.d.mts.j2", lengths=lengths, **_fields(inputs, outputs))
        stamp(stage / loader.name)
        stamp(stage / types.name)
        manifest, notes = ([], []) if module == path else write_manifest(stage, module, files)
    written = list(map(str, files + manifest))
    return Written(written, target.name, library.flash_bytes, library.arena_bytes, notes=notes)


def module_path(path: Path, name: str | None) -> Path:
    name = checked_name(name)
    return path if path.suffix.lower() == ".wasm" else path / f"{name}.wasm"


def check_fits(needed: int, remedy: str) -> None:
    if needed > _MOST_BYTES:
        raise IntoneError(
            f"the model needs {needed:,} bytes, and a WebAssembly module can have {_MOST_BYTES:,}. "
            f"Quantize it with {remedy}."
        )


def linked(build: Path, target: Target) -> Path:
    """The module, from net.c and module.c in this folder."""
    for source in ("net", "module"):
        run_compiler(["cc", *_FLAGS, f"-mcpu={target.cpu}", "-c", f"{source}.c", "-o", f"{source}.o"], build)
    run_compiler(["wasm-ld", *_LINK, "net.o", "module.o", "-o", "net.wasm"], build)
    return build / "net.wasm"


def _fields(inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> dict[str, list[tuple[str, str, int]]]:
    """For each interface in TypeScript: the quoted name, the type and the capacity of each array."""

    def field(buffer: Buffer, kind: str | None = None) -> tuple[str, str, int]:
        codes = buffer.value.dtype.name.capitalize().replace("Int64", "BigInt64") + "Array"
        return json.dumps(buffer.name), kind or codes, dims.capacity(buffer.value.shape)

    counts = {x.trim.count for x in outputs if x.trim}
    return {
        "inputs": [field(x, f"ArrayLike<{'number' if x.is_real else 'number | bigint'}>") for x in inputs],
        "outputs": [field(x, "Float32Array" if x.is_real else None) for x in outputs if x.name not in counts],
        "input_codes": list(map(field, inputs)),
        "output_codes": list(map(field, outputs)),
    }


def _leaf(part: int | dims.Symbol) -> Any:
    return part if isinstance(part, int) else {"length": part.name}


def _described(buffer: Buffer) -> dict[str, Any]:
    value, encoding = buffer.value, buffer.encoding
    return {
        "name": buffer.name,
        "type": value.dtype.name,
        "shape": [dims.fold(dim, _leaf, lambda *call: call) for dim in value.shape],
        "capacity": dims.capacity(value.shape),
        "min": value.range.least,
        "max": value.range.most,
        "isReal": buffer.is_real,
        "ties": buffer.ties,
        "trim": buffer.trim and {"axis": buffer.trim.axis, "count": buffer.trim.count},
        "masked": buffer.masked
        and {"code": buffer.masked.code, "real": str(buffer.masked.real).replace("inf", "Infinity")},
        "axis": encoding.axis,
        "scale": encoding.scale.ravel().tolist(),
        "zeroPoint": encoding.zero_point.ravel().tolist(),
    }
