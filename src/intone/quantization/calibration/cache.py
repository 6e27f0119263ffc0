"""Statistics in a file, for the next run on the same model and samples."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from intone.core.channels import Array
from intone.core.files import check_writable, replacing
from intone.errors import IntoneError
from intone.graph import Graph, Tensor
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.statistics import Observed, Statistics, gather_statistics, observed_axes
from intone.quantization.calibration.visit import Visitor
from intone.quantization.points import QuantPoint

log = logging.getLogger(__name__)

_KEY = "intone-statistics"
_LAYOUT = 4  # changes whenever what is gathered does


def saved_statistics(path: Path, visitor: Visitor, points: Mapping[Tensor, QuantPoint]) -> Statistics:
    """Read `path` if it exists. Otherwise gather the statistics and write it."""
    graph, subject = visitor.graph, _subject(visitor.graph, points, visitor.samples)
    if path.exists():
        statistics = _unflattened(_read(path, subject), graph)
        log.info("reusing the statistics in %s", path)
        return statistics
    check_writable(path)
    statistics = gather_statistics(visitor, points)
    arrays = _flattened(statistics, graph)
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, {_KEY: f"{subject} {_checksum(arrays)}"}))
    return statistics


def _read(path: Path, subject: str) -> dict[str, Array]:
    advice = "Delete it, or give the option statistics another path."
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            (saved_subject, checksum), names = stored.metadata()[_KEY].split(), stored.keys()
            arrays = {name: stored.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError):
        raise IntoneError(
            f"{path} is not a file of intone's statistics. Give that option a new path."
        ) from None
    if saved_subject != subject:
        raise IntoneError(
            f"{path} has the statistics of another model, other samples or another intone. {advice}"
        )
    if checksum != _checksum(arrays):
        raise IntoneError(f"{path} is damaged. {advice}")
    return arrays


def _flattened(statistics: Statistics, graph: Graph) -> dict[str, Array]:
    """Each array under the number of its tensor."""
    numbers = graph.order
    arrays = {f"{numbers[node.output]}.mean": mean for node, mean in statistics.means.items()}
    arrays |= {"swept": statistics.swept, "typical": statistics.typical}
    for tensor, observed in statistics.observed.items():
        arrays |= {
            f"{numbers[tensor]}.{f.name}": getattr(observed, f.name) for f in dataclasses.fields(observed)
        }
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _unflattened(arrays: Mapping[str, Array], graph: Graph) -> Statistics:
    def each(field: str) -> dict[Tensor, Array]:
        names = ((tensor, f"{number}.{field}") for number, tensor in enumerate(graph.users))
        return {tensor: arrays[name] for tensor, name in names if name in arrays}

    fields = [each(field.name) for field in dataclasses.fields(Observed)]
    return Statistics(
        {tensor: Observed(*(field[tensor] for field in fields)) for tensor in fields[0]},
        arrays["typical"],
        arrays["swept"],
        {graph.producers[tensor]: mean for tensor, mean in each("mean").items()},
    )


def _subject(graph: Graph, points: Mapping[Tensor, QuantPoint], samples: SampleSet) -> str:
    """A hash of all that the statistics depend on."""
    numbers = graph.order
    axes = [(numbers[tensor], axis) for tensor, axis in observed_axes(graph, points).items()]
    digest = hashlib.sha256(repr([_LAYOUT, samples.digest, axes, [x.shape for x in numbers]]).encode())
    for node in graph.nodes:
        digest.update(repr([node.op, [numbers.get(x) for x in node.inputs]]).encode())
        digest.update(b"".join(x.data.tobytes() for x in node.inputs if x.data is not None))
    return digest.hexdigest()


def _checksum(arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(repr([name, array.dtype.name, array.shape]).encode() + array.tobytes())
    return digest.hexdigest()
