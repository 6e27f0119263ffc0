"""Inputs for a model where there are no samples."""

from collections.abc import Iterator, Mapping

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.model import Model


def random_codes(
    model: Model, count: int, lengths: Mapping[str, int] | None = None
) -> Iterator[dict[str, Array]]:
    """Seeded: uniform codes first, then all lowest, all highest, and a mix of both ends."""
    rng, lengths = np.random.default_rng(0), model.program.lengths_near(lengths or {})
    for index in range(count):
        codes = {}
        for port in model.inputs:
            value, shape = model.program.inputs[port.name], dims.resolve(port.as_codes().shape, lengths)
            low, high = value.range.least, value.range.most
            ends = {1: [low], 2: [high], 3: [low, high]}.get(index)
            array = rng.choice(ends, shape) if ends else rng.integers(low, high, shape, endpoint=True)
            codes[port.name] = np.asarray(array, value.dtype)
        yield codes


def random_inputs(model: Model) -> dict[str, Array]:
    codes, inputs = next(random_codes(model, 1, model.program.typical)), {}
    for port in model.inputs:
        array = codes[port.name].transpose(np.argsort(port.code_axes)) if port.code_axes else codes[port.name]
        given = port.encoding.decode(array) if port.is_real else array
        inputs[port.name] = given.reshape(array.shape).astype(port.dtype, order="C")
    return inputs
