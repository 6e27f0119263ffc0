"""The bytes of a .intone file: safetensors, with JSON and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from intone.core.channels import Array
from intone.core.files import PathLike
from intone.core.pages import aligned, aligned_bytes
from intone.errors import IntoneError, VerificationError
from intone.ir.value import require
from intone.model.format import VERSION

MOST_FILE_BYTES = 128 << 30

_KEY = "intone"
_TENSOR_TYPES = {"U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "I32": "<i4", "I64": "<i8", "F64": "<f8"}


def seal(document: Mapping[str, Any], tensors: dict[str, Array]) -> bytes:
    """The bytes of a file, with its checksum."""
    text = _canonical({**document, "checksum": _checksum(document, tensors)})
    return safetensors.numpy.save(tensors, {_KEY: text})


def unseal(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """The JSON and the tensors of a file whose version is known and whose checksum holds."""
    with Path(path).open("rb") as handle:  # for the system's own word on a file that cannot be read
        require(handle.seek(0, 2) <= MOST_FILE_BYTES, f"it has over {MOST_FILE_BYTES} bytes")
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            text, names = (stored.metadata() or {}).get(_KEY, ""), stored.keys()
            require(text, "it holds no intone program")
            known = all(stored.get_slice(name).get_dtype() in _TENSOR_TYPES for name in names)
            require(known, "a tensor has an unknown type")
        tensors = _tensors(path)
        document = json.loads(text)
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise VerificationError(f"it is truncated, damaged or of another format ({error})") from None
    require(isinstance(document, dict), "it holds no intone program")
    intact = document.pop("checksum", None) == _checksum(document, tensors)
    require(intact, "its checksum is wrong, so it was altered or damaged")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise IntoneError(
            f"{path} has format version {version}; this intone reads {VERSION}. Upgrade intone."
        )
    require(type(version) is int and version >= 1, "its format version is unknown")
    return document, tensors


def _tensors(path: PathLike) -> dict[str, Array]:
    """Of a file that safetensors has checked. Each is read once, to where kernels can use it."""
    with Path(path).open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        spans = sorted(
            (entry["data_offsets"], name) for name, entry in entries.items() if name != "__metadata__"
        )
        block, tensors = aligned_bytes(sum(aligned(end - start) for (start, end), _ in spans)), {}
        for (start, end), name in spans:
            data, block = block[: end - start], block[aligned(end - start) :]
            file.readinto(data.data)
            tensors[name] = data.view(_TENSOR_TYPES[entries[name]["dtype"]]).reshape(entries[name]["shape"])
    return tensors


def _canonical(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def _checksum(document: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(_canonical(document).encode())
    for name, array in sorted(tensors.items()):
        digest.update(_canonical([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
