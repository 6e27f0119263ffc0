"""Opening a bundle: a zip file of compiled libraries and their weights. docs/serving.md has the layout."""

import os
import re
import struct
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from intone.core.authorship import is_bundle, is_model
from intone.core.channels import Array
from intone.core.files import PathLike, as_path, reading
from intone.core.pages import aligned_bytes
from intone.core.system import System, forget_pages, load_from_memory, mapped, processor_features, this_system
from intone.errors import IntoneError, VerificationError, suggestion
from intone.model.interface import Interface
from intone.model.summary import Summary
from intone.runtime import manifest
from intone.runtime.artifact import Artifact, target_asked_for
from intone.runtime.declarations import ffi

FORMAT = 1  # of the layout, of the manifest's records, and of host.h
WEIGHTS, MANIFEST, HEADER = "weights.bin", "manifest.json", "intone.h"
WEIGHTS_START = 4096  # in the file, so that mapped weights are aligned
CHECKSUM_DIGITS = 8

_SEAL = re.compile(rb"intone bundle (\d{1,9}) crc32 ([0-9a-f]{8})\Z")
_LEAST_MAPPED = 1 << 20  # bytes. A smaller bundle is copied, so that its calls need not look at its file.


def seal(checksum: int) -> bytes:
    """The zip's comment, and so the end of the file. The checksum is of all that comes before its digits."""
    return f"intone bundle {FORMAT} crc32 {checksum:08x}".encode()


def library_name(system: System, target: str, kind: str) -> str:
    return f"{system.name}/{target}/{kind}{system.suffix}"


class _File:
    """A bundle's bytes, checked. They stay as they are if the file is renamed, replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("rb")
        weakref.finalize(self, self._file.close)
        self._stamp = self._stamp_now()
        self.pages = mapped(self._file) if self._stamp[0] >= _LEAST_MAPPED else None
        if self.pages:
            self.bytes: Array = np.frombuffer(self.pages, np.uint8)
        else:
            self.bytes = aligned_bytes(self._stamp[0])[: self._stamp[0]]
            self._file.readinto(self.bytes.data)
            self._file.close()
        self._seal = _SEAL.search(self.bytes[-64:].tobytes())
        if not self._is_intact():
            raise _unusable(path)
        if self._seal and (found := int(self._seal[1])) != FORMAT:
            raise IntoneError(
                f"{path} is from another version of intone: it has bundle format {found}, and this one runs "
                f"{FORMAT}. Compile it again, or run it with the version that compiled it."
            )

    def _stamp_now(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _is_intact(self) -> bool:
        is_intact = self._seal and zlib.crc32(self.bytes[:-CHECKSUM_DIGITS].data) == int(self._seal[2], 16)
        if self.pages:
            forget_pages(self.pages)  # most are other targets'
        return bool(is_intact)

    def check(self) -> None:
        """Writing into the file itself changes the mapped weights under a process that runs them."""
        if (stamp := self._stamp_now()) != self._stamp:
            if stamp[0] != self._stamp[0] or not self._is_intact():
                raise IntoneError(
                    f"{self._path} was overwritten while it was in use. Open it again. To replace a bundle "
                    "under a running process, write it under another name and then rename it."
                )
            self._stamp = stamp


class Bundle(Interface):
    """A model that is compiled already."""

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path).absolute()
        with reading(path, (struct.error, KeyError, TypeError, ValueError), lambda _: _unusable(self.path)):
            self._file = _File(as_path(path))
            self._members = dict(_members(self._file.bytes))
            self._manifest = found = manifest.loads(self._members[MANIFEST].tobytes())
        self.inputs, self.outputs, self.images = found.inputs, found.outputs, found.images
        self.classes, self.columns = found.classes, found.columns
        self.sample_rate, self.language = found.sample_rate, found.language

    def __reduce__(self) -> tuple[type["Bundle"], tuple[Path]]:
        return Bundle, (self.path,)

    @property
    def summary(self) -> Summary:
        return self._manifest.summary

    def artifact(self, target: str | None) -> Artifact:
        """For the target asked for, by argument or by INTONE_TARGET; else the fastest that can run here."""
        code = self._manifest.code[self._pick(target_asked_for(target))]
        check = self._file.check if self._file.pages else None
        if check:
            check()
        names = (library_name(this_system(), code.target, kind) for kind in ("host", "model"))
        libraries = [self._members[name].tobytes() for name in names]
        if check:
            check()
        try:
            host, network = (load_from_memory(library, ffi.dlopen) for library in libraries)
        except OSError as error:
            raise IntoneError(
                f"cannot load the code of {self.path}: {error}. "
                "Set TMPDIR to a folder from which programs may run."
            ) from None
        return Artifact(code, host, network, self._members[WEIGHTS], check)

    def _pick(self, name: str | None) -> str:
        systems, here = self._manifest.systems, this_system().name
        if here not in systems:
            raise IntoneError(
                f"{self.path} was compiled for {', '.join(systems)}, and this system is {here}. "
                f"Compile it again with --system {here}."
            )
        runnable = [
            x for x in systems[here] if processor_features().issuperset(self._manifest.code[x].features)
        ]
        if not runnable:
            raise IntoneError(
                f"{self.path} has code only for {', '.join(systems[here])}, which this processor cannot run. "
                "Compile it again without --target, or add --target portable."
            )
        if name is not None and name not in runnable:
            problem = "this processor cannot run the" if name in systems[here] else f"{self.path} has no"
            raise IntoneError(f'{problem} target "{name}".{suggestion(name, runnable)}')
        return name or runnable[-1]


def _members(data: Array) -> Iterator[tuple[str, Array]]:
    """Each follows its header, uncompressed. Importing zipfile would slow every start."""
    at = 0
    while data[at : at + 4].tobytes() == b"PK\x03\x04":
        size, name_bytes, extra_bytes = struct.unpack_from("<IHH", data.data, at + 22)
        name, start = data[at + 30 :][:name_bytes], at + 30 + name_bytes + extra_bytes
        if size == 0xFFFFFFFF:  # the last field has 64-bit sizes
            (size,) = struct.unpack_from("<Q", data.data, start - 8)
        yield name.tobytes().decode(), data[start : start + size]
        at = start + size


def _unusable(path: Path) -> IntoneError:
    if is_model(path):
        return IntoneError(f"{path} is a .intone file, and no bundle. Give the model from intone.load().")
    if not is_bundle(path):
        return IntoneError(f"{path} is no bundle. Make one from a .intone file with `intone compile`.")
    return VerificationError(
        f"{path} is truncated, damaged or altered, so it is not run. "
        "Copy it again, or make it again with `intone compile`."
    )
