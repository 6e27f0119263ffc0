from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import intone
from intone import analysis


@dataclass(frozen=True)
class Spoiled:
    """The bundled model of digits, with one layer spoiled on purpose. That layer's name is markup.

    Its channels get unequal gains, which the next layer undoes, and then share one scale at 2 bits.
    """

    onnx: Path
    model: Path
    data: Path
    layer = "<img src=//127.0.0.1:9/x onerror=alert(1)>'[2]"
    options = {"layers": {layer: {"weight_bits": 2, "granularity": "tensor", "rounding": "nearest"}}}  # noqa: RUF012

    @property
    def arguments(self):
        return self.model, "--against", self.onnx, "--data", self.data


@pytest.fixture(scope="session")
def spoiled(tmp_path_factory):
    folder, bundled = tmp_path_factory.mktemp("spoiled"), Path(analysis.__file__).with_name("digits")
    own = Spoiled(folder / "digits.onnx", folder / "digits.intone", folder / "digits.npz")
    original = onnx.load(bundled / "digits.onnx")
    conv2, conv3 = (node for node in original.graph.node if node.name in ("conv2", "conv3"))
    constants, gains = {x.name: x for x in original.graph.initializer}, np.geomspace(1, 40, 32, dtype="f4")
    factors = gains[:, None, None, None], gains, 1 / gains[:, None, None]
    for name, factor in zip((*conv2.input[1:], conv3.input[1]), factors, strict=True):
        constants[name].CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(constants[name]) * factor, name)
        )
    conv2.name = own.layer
    onnx.save(original, own.onnx)
    with np.load(bundled / "digits.npz") as digits:
        np.savez(own.data, image=digits["test"][:240] / 16, labels=digits["labels"][:240])
        intone.quantize(own.onnx, digits["calibration"] / 16, **own.options).save(own.model)
    return own
