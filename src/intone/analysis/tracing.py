"""Golden vectors: every value of a run, layer by layer, as .npy and as hex for Verilog's $readmemh."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from intone.codegen.fusion import Group, fuse
from intone.core.channels import Array
from intone.core.system import is_device_name
from intone.ir import Interval, Program, Value, ops, trace

_SUMS = (ops.Conv, ops.MatMul, ops.Pool, ops.Reduce)
_LONGEST_NAME = 80
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


class Tracer:
    """Writes constants at once, a folder for each sample that is added, and the manifest at the end."""

    def __init__(self, program: Program, folder: Path) -> None:
        self._program, self._folder = program, folder
        self._samples: list[dict[str, str]] = []
        self._layers = fuse(program)
        self._ids = {value: index for index, value in enumerate(program.values)}
        self._stems = {value: self._stem(value) for value in program.values}
        self._tensors = _onnx_tensors(program)
        self._values = [self._described(value) for value in program.values]

    def add(self, name: str, codes: Mapping[str, Array]) -> None:
        folder = f"sample{len(self._samples)}"
        self._samples.append({"name": name, "folder": folder})
        for value, array in trace(self._program, {key: np.atleast_1d(x) for key, x in codes.items()}):
            if ops.data_of(value) is None:
                self._write(f"{folder}/{self._stems[value]}", array, value.range)
            if value in self._tensors:
                self._write(
                    f"{folder}/onnx/{self._tensors[value]}", value.origin.as_tensor(array), value.range
                )

    def finish(self) -> None:
        manifest = {
            "samples": self._samples,
            "inputs": {name: self._ids[x] for name, x in self._program.inputs.items()},
            "outputs": {name: self._ids[y] for name, y in self._program.outputs.items()},
            "layers": list(map(self._layer, self._layers)),
            "values": self._values,
        }
        (self._folder / "manifest.json").write_bytes(json.dumps(manifest, indent=1).encode() + b"\n")

    def _stem(self, value: Value) -> str:
        name = value.origin.tensor or value.origin.node
        return f"{self._ids[value]:04}_{_file_name(name)}.{value.op.name}"

    def _layer(self, group: Group) -> dict[str, Any]:
        """A sum with the elementwise steps that follow it, or a movement, or such steps alone."""
        read = dict.fromkeys(x for value in group.values for x in value.inputs if x not in group.values)
        anchor = group.anchor
        return {
            "nodes": list(dict.fromkeys(value.origin.node for value in group.values if value.origin.node)),
            "inputs": [self._ids[x] for x in read if ops.data_of(x) is None],
            "constants": [self._ids[x] for x in read if ops.data_of(x) is not None],
            "accumulator": self._ids[anchor] if anchor and isinstance(anchor.op, _SUMS) else None,
            "steps": [self._ids[value] for value in group.values],
            "outputs": [self._ids[value] for value in group.stored],
        }

    def _described(self, value: Value) -> dict[str, Any]:
        origin, data, stem = value.origin, ops.data_of(value), self._stems[value]
        if data is not None:
            self._write(f"constants/{stem}", data, value.range)
        encoding = origin.encoding and {
            "axis": origin.encoding.axis,
            "scale": origin.encoding.scale.ravel().tolist(),
            "zero_point": origin.encoding.zero_point.ravel().tolist(),
        }
        return {
            "operator": value.op.name,
            "inputs": [self._ids[x] for x in value.inputs],
            "attributes": self._plain(value.op, f"constants/{stem}") if value.inputs else {},
            "node": origin.node,
            "tensor": origin.tensor,
            "axes": origin.axes,
            "file": stem if data is None else f"constants/{stem}",
            "onnx_file": f"onnx/{self._tensors[value]}" if value in self._tensors else None,
            "shape": [dim if isinstance(dim, int) else str(dim) for dim in value.shape],
            **_width(value.range),
            "encoding": encoding,
        }

    def _plain(self, item: Any, stem: str) -> Any:
        """An attribute as JSON. Arrays go to files."""
        if isinstance(item, np.ndarray):
            bounds = Interval(item.min(), item.max())
            self._write(stem, item, bounds)
            return {"file": stem, "shape": item.shape, **_width(bounds)}
        if isinstance(
            item, ops.Scan
        ):  # its result has the states after every step, so its body is only described
            ids = {value: index for index, value in enumerate(item.body)}
            body = [
                {
                    "operator": value.op.name,
                    "inputs": [ids[x] for x in value.inputs],
                    "attributes": self._plain(value.op, f"{stem}.{index}"),
                    **_width(value.range),
                }
                for value, index in ids.items()
            ]
            return {"body": body, "results": item.results, "reverse": item.reverse}
        if dataclasses.is_dataclass(item):
            names = (field.name for field in dataclasses.fields(item))
            return {name: self._plain(getattr(item, name), f"{stem}.{name}") for name in names}
        if isinstance(item, tuple):
            return [self._plain(part, f"{stem}.{index}") for index, part in enumerate(item)]
        return item.item() if isinstance(item, np.generic) else item

    def _write(self, stem: str, array: Array, bounds: Interval) -> None:
        path = self._folder / stem
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(f"{path}.npy", np.ascontiguousarray(array, bounds.dtype))
        with Path(f"{path}.hex").open("wb") as file:
            file.writelines(_hex_lines(array.reshape(-1), _width(bounds)["bits"]))


def bits_for(least: int, most: int) -> int:
    """The fewest, in two's complement where the range has negative numbers."""
    return max(max(most, -1 - least, 0).bit_length() + (least < 0), 1)


def _width(bounds: Interval) -> dict[str, Any]:
    return {
        "min": bounds.least,
        "max": bounds.most,
        "bits": bits_for(bounds.least, bounds.most),
        "signed": bounds.least < 0,
    }


def _hex_lines(flat: Array, bits: int, at_once: int = 1 << 16) -> Iterator[bytes]:
    shifts = np.arange(0, bits, 4, dtype=np.uint64)[::-1]
    for start in range(0, flat.size, at_once):
        words = flat[start : start + at_once].astype(np.int64).view(np.uint64) & np.uint64((1 << bits) - 1)
        digits = _DIGITS[words[:, None] >> shifts & np.uint64(15)]
        yield np.pad(digits, ((0, 0), (0, 1)), constant_values=ord("\n")).tobytes()


def _file_name(name: str) -> str:
    """The end of a name, where exporters put what is special to it, in characters that any system takes."""
    return re.sub(r"[^A-Za-z0-9_.\-]", "_", name)[-_LONGEST_NAME:].lstrip("_.-") or "unnamed"


def _onnx_tensors(program: Program) -> dict[Value, str]:
    """For each tensor of the original that the program holds, its narrowest form, and a file name."""
    held: dict[str, Value] = {}
    for value in program.values:
        name = value.origin.tensor
        if name and value.origin.encoding and ops.data_of(value) is None:
            held[name] = min(held.get(name, value), value, key=lambda form: _width(form.range)["bits"])
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for index, (name, value) in enumerate(held.items()):
        stem = _file_name(name)
        stem = f"_{stem}" if is_device_name(stem) else stem
        names[value] = f"{stem}~{index}" if stem.lower() in taken else stem
        taken.add(stem.lower())
    return names
