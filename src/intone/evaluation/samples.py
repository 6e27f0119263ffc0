"""The user's samples for a quantized model, with their labels."""

import dataclasses
import logging
import math
import re
from collections.abc import Iterator
from typing import Any, Protocol

from intone import data
from intone.core import dims
from intone.core.images import ImagePreparation
from intone.model import Model, Port

log = logging.getLogger(__name__)

_EMBEDDING = re.compile("embed|pooler_output|hidden_state", re.IGNORECASE)  # as exporters name them


class Described(Protocol):
    """A model, or the tail that follows it."""

    @property
    def outputs(self) -> tuple[Port, ...]: ...


def read_samples(model: Model, source: Any) -> Iterator[data.Sample]:
    """Photos are prepared as they were for calibration."""
    slots = [data.Slot(p.name, p.dtype, p.shape, p.batch_axis, p.is_mask) for p in model.inputs]
    integers = not any(port.is_real for port in model.inputs)
    shapes = {slot.name: tuple(map(dims.most, slot.shape)) for slot in slots}
    warned = integers or model.images is not None
    for item in data.read_items(source, shapes, model.images or ImagePreparation(), integers):
        if item.is_picture and not warned:
            log.warning("the model was quantized without --mean and --std, so pixels go in as 0 to 1")
            warned = True
        yield from data.split([item], slots)


def labelled_samples(model: Model, source: Any, end: Described | None = None) -> Iterator[data.Sample]:
    """Subfolders count as labels only where it is clear which class each one is."""
    folders, count = data.class_names(source), class_count(end or model)
    if all(map(str.isdecimal, folders)) or (not model.classes and len(folders) == count):
        yield from read_samples(model, source)
        return
    known = set(folders) <= set(model.classes)
    if not known:
        log.warning("%s: its subfolders do not name the model's classes; name them by class number", source)
    for sample in read_samples(model, source):
        label = model.classes.index(folders[sample.label]) if known and sample.label is not None else None
        yield dataclasses.replace(sample, label=label)


def class_count(model: Described) -> int | None:
    """The length of the first output, if that is one list of scores for each sample."""
    first = model.outputs[0]
    if first.trim or first.dtype in ("bool", "int32", "int64"):  # these hold positions, not scores
        return None
    if first.is_cut:  # a vector of features would pass for scores
        return None
    if not dims.is_fixed(first.shape) or model.outputs[-1].embedding or _EMBEDDING.search(first.name):
        return None
    shape = dims.fixed(first.shape)
    return math.prod(shape) if math.prod(shape) == max(shape, default=1) > 1 else None
