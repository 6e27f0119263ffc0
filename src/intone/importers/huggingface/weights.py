"""Tensors by name, from safetensors in one file or several."""

import math
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes
import msgspec
import numpy as np
import safetensors
from msgspec import Struct

from intone.core.channels import Array
from intone.core.files import reading
from intone.errors import IntoneError
from intone.importers.huggingface import folder

_SINGLE = "model.safetensors"
_TYPES = {"BF16": np.dtype(ml_dtypes.bfloat16), "F16": np.dtype("<f2"), "F32": np.dtype("<f4")}
_LENGTH_BYTES = 8  # of the header's length
_FROM_THE_CONFIG = "rotary_emb.inv_freq"  # old checkpoints store it, and transformers computes it anew
_ELEMENTS_AT_ONCE = 1 << 20
_ADAPTER = "a LoRA adapter. Merge it into its base model with PEFT's merge_and_unload, and save that."
_OTHER_FORMATS = {
    ".gguf": "a model in GGUF. Give the Hugging Face folder that it was made from.",
    ".onnx": "a model in ONNX, but no decoder with past keys and values.",
    **dict.fromkeys(
        (".bin", ".pt", ".pth"),
        "a PyTorch checkpoint, which is a pickle and is never loaded. Convert it in Python: "
        "transformers.AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder)",
    ),
}


class _Index(Struct):
    weight_map: dict[str, str]


class _Entry(Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def shards(home: Path, given: Path) -> list[Path]:
    """The files of weights. Where the user has `given` one, it is among them."""
    if (home / "adapter_config.json").exists():
        raise IntoneError(f"{home} holds {_ADAPTER}")
    if given != home and given.suffix in _OTHER_FORMATS:
        raise IntoneError(f"{given} is {_OTHER_FORMATS[given.suffix]}")
    files = [home / _SINGLE]
    if not files[0].exists() and (home / folder.INDEX).exists():
        files = _indexed(home / folder.INDEX)
    if given.is_file() and given.suffix == ".safetensors" and given not in files:
        return [given]
    if files == [home / _SINGLE] and not files[0].exists():
        for suffix, kind in _OTHER_FORMATS.items():
            if other := min(home.glob(f"*{suffix}"), default=None):
                raise IntoneError(f"{home} has no {_SINGLE}. {other.name} is {kind}")
    return files


def _indexed(index: Path) -> list[Path]:
    names = sorted(set(folder.read_json(index, _Index).weight_map.values()))
    if outside := [name for name in names if Path(name).name != name or not name.isprintable()]:
        raise IntoneError(
            f"{index} names {outside[0]!r}, which is not in the model's folder and is not read. "
            "Keep the model in one folder."
        )
    return [index.parent / name for name in names]


class Weights:
    """Hands out each tensor once, mapped and read-only, and so knows those that nothing reads."""

    def __init__(self, home: Path, files: Sequence[Path]) -> None:
        self._home = home
        self._files: dict[str, Path] = {}
        self._stored: dict[str, tuple[_Entry, Array]] = {}
        for path in files:
            entries, data = _mapped(path)
            for name in (x for x in entries if not x.endswith(_FROM_THE_CONFIG)):
                if (other := self._files.setdefault(name, path)) != path:
                    raise IntoneError(f'{other} and {path} both have "{name}". Save the model again.')
                self._stored[name] = entries[name], data

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def take(self, name: str, *shape: int) -> Array:
        if name not in self:
            raise self._mismatch(f'its weights lack "{name}"')
        path, (entry, data) = self._files.pop(name), self._stored[name]
        if entry.dtype not in _TYPES:
            raise IntoneError(f'{path} has "{name}" as {entry.dtype}. Give the model in {", ".join(_TYPES)}.')
        if entry.shape != list(shape):
            raise self._mismatch(f'"{name}" has the shape {entry.shape}, and not {list(shape)}')
        tensor: Array = data[slice(*entry.data_offsets)].view(_TYPES[entry.dtype]).reshape(shape)
        if not all(np.isfinite(x).all() for x in pieces(tensor)):
            raise IntoneError(f'{path} has NaN or infinity in "{name}". Give a checkpoint without them.')
        return tensor

    def check_all_taken(self) -> None:
        if self._files:
            more = f" and {len(self._files) - 1} more" if len(self._files) > 1 else ""
            raise self._mismatch(f'the model has no use for the tensor "{min(self._files)}"{more}')

    def _mismatch(self, problem: str) -> IntoneError:
        return IntoneError(
            f"{self._home} does not fit its {folder.CONFIG}: {problem}. "
            "Give the configuration and the weights of one model."
        )


def pieces(tensor: Array) -> list[Array]:
    """Views, for work that should take no memory."""
    return np.array_split(tensor.reshape(-1), math.ceil(tensor.size / _ELEMENTS_AT_ONCE))


def _mapped(path: Path) -> tuple[dict[str, _Entry], Array]:
    """Its header, and the bytes after it. The library checks the file, but would copy each tensor."""

    def explain(error: Exception) -> IntoneError:
        return IntoneError(f"{path} is damaged: {str(error)[:300]}. Fetch it again.")

    folder.check_present(path)
    with reading(path, (safetensors.SafetensorError, msgspec.DecodeError), explain):
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES].tobytes(), "little")
        header = msgspec.json.decode(data[_LENGTH_BYTES:start].tobytes())
        return {name: msgspec.convert(header[name], _Entry) for name in names}, data[start:]
