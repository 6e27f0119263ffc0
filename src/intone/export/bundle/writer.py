"""Writing a bundle. `runtime/bundle.py` reads one."""

import hashlib
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from intone.codegen import TARGETS, Target, emit
from intone.core.channels import Array
from intone.core.files import check_writable, replacing
from intone.core.pages import ALIGNMENT, aligned
from intone.core.system import SYSTEMS, System, available_cores, this_system
from intone.errors import IntoneError, suggestion
from intone.export.c.interface import buffers
from intone.export.templates import rendered
from intone.model import Model
from intone.runtime import bundle, manifest
from intone.runtime.building import build_host, build_network, code_of, source_text

_CHUNK_BYTES = 1 << 20
_PADDING = 0xD935  # the field with which Android's tools align a member, and that other readers skip
_ZIP_HEADER_BYTES = 30 + 20 + 4  # the fixed part, the field with 64-bit sizes, and the head of the padding


@dataclass(frozen=True)
class Compiled:
    file: str
    bytes: int
    targets: Mapping[str, Sequence[str]]  # of each system


class _Weights:
    """One block for all targets, which has each distinct constant once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets, self.size = file, dict[bytes, int](), 0

    def place(self, constant: Array) -> int:
        data = np.ascontiguousarray(constant).reshape(-1).view(np.uint8).data
        if (key := hashlib.sha256(data).digest()) not in self._offsets:
            self._offsets[key] = self.size
            self.size += self._file.write(data) + self._file.write(bytes(aligned(len(data)) - len(data)))
        return self._offsets[key]


def write_bundle(
    model: Model, path: Path, targets: Iterable[str] | None, systems: Iterable[str] | None
) -> Compiled:
    chosen = _chosen(targets, systems)
    check_writable(path)
    with replacing(path) as out, tempfile.TemporaryFile() as unsealed:
        with zipfile.ZipFile(unsealed, "w") as archive:
            _fill(archive, model, chosen)
            archive.comment = bundle.seal(0)
        unsealed.truncate(size := unsealed.seek(0, 2) - bundle.CHECKSUM_DIGITS)
        unsealed.seek(checksum := 0)
        while chunk := unsealed.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
            out.write(chunk)
        size += out.write(bundle.seal(checksum)[-bundle.CHECKSUM_DIGITS :])
    return Compiled(str(path), size, _names(chosen))


def _fill(archive: zipfile.ZipFile, model: Model, chosen: Mapping[System, Sequence[Target]]) -> None:
    """A plain ZipInfo has no time in it, so the same model gives the same bytes."""
    used = [target for target in TARGETS.values() if any(target in own for own in chosen.values())]
    member = _member(bundle.WEIGHTS)
    padding = bundle.WEIGHTS_START - _ZIP_HEADER_BYTES - len(bundle.WEIGHTS)
    member.extra = struct.pack("<HH", _PADDING, padding) + bytes(padding)
    with archive.open(member, "w", force_zip64=True) as file:
        weights = _Weights(file)
        emitted = {target.name: emit(model.program, target, place=weights.place) for target in used}
        size = weights.size + file.write(bytes(ALIGNMENT))  # so that it is never empty
    member.extra = b""  # the list at the end needs no padding

    pool = ThreadPoolExecutor(available_cores())
    try:
        libraries = {}
        for system, target in ((system, target) for system, own in chosen.items() for target in own):
            network = pool.submit(build_network, model, emitted[target.name], size, target, system)
            libraries[bundle.library_name(system, target.name, "model")] = network
            libraries[bundle.library_name(system, target.name, "host")] = pool.submit(
                build_host, target.cpu, system
            )
        for name, built in libraries.items():
            archive.writestr(_member(name), built.result().read_bytes())
    finally:
        pool.shutdown(cancel_futures=True)

    inputs, outputs = buffers(model)
    header = rendered(
        "bundle.h.j2",
        inputs=inputs,
        outputs=outputs,
        symbols=model.program.lengths,
        guards=model.program.guards,
        weights_bytes=size,
        functions=source_text("library.h"),
    )
    described = manifest.Manifest(
        _names(chosen),
        {target.name: code_of(emitted[target.name], target) for target in used},
        model.summary,
        *(model.inputs, model.outputs, model.images, model.classes, model.columns),
        *(model.sample_rate, model.language),
    )
    archive.writestr(_member(bundle.HEADER), header)
    archive.writestr(_member(bundle.MANIFEST), manifest.dumps(described))


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain file, as Unix describes one
    return member


def _names(chosen: Mapping[System, Sequence[Target]]) -> dict[str, tuple[str, ...]]:
    return {system.name: tuple(target.name for target in own) for system, own in chosen.items()}


def _chosen(targets: Iterable[str] | None, systems: Iterable[str] | None) -> dict[System, list[Target]]:
    """Each system's targets, slowest first."""
    families = list(dict.fromkeys(system.family for system in SYSTEMS.values()))
    named = None if targets is None else _checked("target", targets, list(TARGETS))
    wanted = [TARGETS[name] for name in TARGETS if named is None or name in named]
    if systems is None:  # this one; and the same on the other processor, if a target is for that
        here = this_system()
        others = (x for x in SYSTEMS.values() if named and x.family == here.family and x != here)
        asked = [x for x in others if any(target.features and _suits(target, x) for target in wanted)]
        asked = [here, *asked] if any(_suits(target, here) for target in wanted) else asked
    else:
        names = _checked("system", systems, [*SYSTEMS, *families, "all"])
        asked = [x for x in SYSTEMS.values() if {x.name, x.family, "all"}.intersection(names)]
    chosen = {system: [target for target in wanted if _suits(target, system)] for system in asked}
    for system, own in chosen.items():
        if not own:
            known = [name for name, target in TARGETS.items() if _suits(target, system)]
            raise IntoneError(f"none of the targets runs on {system.name}. Add one of: {', '.join(known)}.")
    for target in wanted if named else ():
        if not any(target in own for own in chosen.values()):
            raise IntoneError(
                f'the target "{target.name}" runs on none of these systems. Leave it out, or add a system '
                "with its kind of processor."
            )
    return chosen


def _suits(target: Target, system: System) -> bool:
    return not target.features or system.processor == ("aarch64" if "asimd" in target.features else "x86_64")


def _checked(kind: str, given: Iterable[str], known: Sequence[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names:
        raise IntoneError(f"the list of {kind}s is empty. Name one, or leave the list out.")
    for name in names:
        if name not in known:
            raise IntoneError(f'a bundle can have no {kind} "{name}".{suggestion(name, known)}')
    return names
