"""The original ONNX model, run on the samples of a quantized one."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from intone import frontend
from intone.calibrate.float_runtime import float_session
from intone.channels import Array
from intone.errors import IntoneError
from intone.model import Model


class Original:
    def __init__(self, model: Model, path: Path, threads: int) -> None:
        source = frontend.read_source(path)
        own = {port.name for port in model.inputs}, {port.name for port in model.outputs}
        theirs = set(source.shapes), {str(value.name) for value in source.model.graph.outputs}
        if own != theirs:
            raise IntoneError(
                f"{path} is not the model that was quantized: it takes {sorted(theirs[0])} and gives "
                f"{sorted(theirs[1])}, not {sorted(own[0])} and {sorted(own[1])}."
            )
        self._model, self._path = model, path
        self.session = float_session(path, str(path), threads)
        sizes = (
            shape[p.batch_axis]
            for p in model.inputs
            if p.batch_axis is not None and (shape := source.shapes[p.name])
        )
        self.batch = next((size for size in sizes if isinstance(size, int)), 1)  # that the file insists on

    def feed(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        """One sample, repeated to fill the batch."""
        axes = {port.name: port.batch_axis for port in self._model.inputs}
        return {
            name: x if axes[name] is None else np.repeat(x, self.batch, axes[name])
            for name, x in sample.items()
        }

    def run(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        ports = self._model.outputs
        try:
            arrays = self.session.run([port.name for port in ports], self.feed(sample))
        except Exception as error:  # its errors share no narrower base
            raise IntoneError(f"{self._path} does not take the quantized model's inputs: {error}") from None
        return {port.name: port.sample(array, 0) for port, array in zip(ports, arrays, strict=True)}
