"""The user's samples for a quantized model, with their labels."""

import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from intone import data
from intone.core import dims
from intone.core.channels import Array
from intone.core.images import ImagePreparation
from intone.errors import IntoneError, naming
from intone.model import Interface, Port
from intone.runtime import Session

log = logging.getLogger(__name__)

# As exporters and people name outputs.
_SCORES = re.compile("logit|score|prob|class|softmax", re.IGNORECASE)
_FEATURES = re.compile("embed|pooler_output|hidden_state", re.IGNORECASE)
_VALUES = re.compile("recon|decoded|denoised|regress|forecast|latent|^variable$", re.IGNORECASE)
_PROBES = 200  # samples that show how subfolders are numbered
_FEW_PROBES = 4  # fewer, of one subfolder, may agree by chance


class Described(Protocol):
    """A model, or the tail that follows it."""

    @property
    def outputs(self) -> tuple[Port, ...]: ...


def read_samples(
    model: Interface, source: Any, numbering: data.Numbering | None = None
) -> Iterator[data.Sample]:
    """Photos are prepared, and columns ordered, as they were for calibration."""
    warned = model.images is not None or _takes_integers(model)
    rate = model.sample_rate
    for item in _items(model, source, numbering):
        if item.sample_rate and not rate:
            rate = item.sample_rate
            log.warning("the model does not know its sample rate, so %s goes in at its %d Hz", source, rate)
        if item.placement and not warned:
            log.warning("the model was quantized without --mean and --std, so pixels go in as 0 to 1")
            warned = True
        yield from data.split([item], _slots(model))


def _slots(model: Interface) -> list[data.Slot]:
    return [data.Slot(p.name, p.dtype, p.shape, p.batch_axis, p.is_mask, p.meaning) for p in model.inputs]


def _takes_integers(model: Interface) -> bool:
    return not any(port.is_real or port.meaning for port in model.inputs)


def _items(model: Interface, source: Any, numbering: data.Numbering | None = None) -> Iterator[data.Item]:
    shapes = {port.name: [x if isinstance(x, int) else "open" for x in port.shape] for port in model.inputs}
    integers, preparation = _takes_integers(model), model.images or ImagePreparation()
    return data.read_items(
        source, shapes, preparation, integers, (), model.columns, numbering, model.sample_rate
    )


def labelled_samples(model: Interface, source: Any, end: Described | None = None) -> Iterator[data.Sample]:
    """Subfolders count as labels only where it is clear which class each one is."""
    folders, count = data.class_names(source), class_count(end or model)
    if labels := labels_of(end or model):
        yield from _with_positions(model, source, labels, folders)
        return
    numbering = _numbering(model, Path(source), folders, count, end) if folders and count else {}
    if count and (left_out := [name for name in folders if name not in numbering]):
        log.warning(
            "%s: it is not clear which of the model's classes these subfolders are, so they count for no "
            "accuracy: %s. Name each by its class number, from 0 to %d",
            source,
            ", ".join(left_out[:8]) + (", ..." if left_out[8:] else ""),
            count - 1,
        )
    yield from read_samples(model, source, numbering)


def _with_positions(
    model: Interface, source: Any, labels: Sequence[int], folders: Sequence[str]
) -> Iterator[data.Sample]:
    """The data has the labels that the model gives, or their names as subfolders."""
    numbering = {name: labels[at] for name, at in _by_name(folders, model.classes).items()}
    for sample in read_samples(model, source, numbering):
        if sample.label is not None and sample.label not in labels:
            raise IntoneError(f"{sample.name}: the label {sample.label} is none of the model's, {labels}.")
        yield (
            sample if sample.label is None else dataclasses.replace(sample, label=labels.index(sample.label))
        )


def _numbering(
    model: Interface, source: Path, folders: Sequence[str], count: int, end: Described | None
) -> data.Numbering:
    """Folders' names seldom settle their order, and a model that is right most of the time does."""
    classes = model.classes if len(model.classes) == count else ()
    named = _by_name(folders, classes)
    ways = [named] if named else data.numberings(folders, count)
    numbers = {name: int(name) for name in folders if name.isdecimal()}
    if not ways or ways == [numbers]:
        return next(iter(ways), {})
    probed = [name for name in folders if any(name in way for way in ways)]
    answers = dict(_answers(model, source, probed, end))
    if named or (len(ways) == 1 and len(folders) == count and not classes):
        return {} if _is_shifted(ways[0], answers) else ways[0]
    hits = [np.concatenate([given == way.get(name, -1) for name, given in answers.items()]) for way in ways]
    for way, right in zip(ways, hits, strict=True):
        others = (other for other in hits if other is not right)
        is_best = all((right & ~other).sum() > 2 * (other & ~right).sum() for other in others)
        if is_best and 2 * right.sum() > sum(answers[name].size for name in way):
            return way
    return numbers if len(numbers) == len(folders) and numbers in ways else {}


def _by_name(folders: Sequence[str], classes: Sequence[str]) -> data.Numbering:
    """Nothing where other folders are numbers: then "1" may be a class's number as well as its name."""
    known = {data.plain(name): at for at, name in enumerate(classes)}
    named = {name: known[data.plain(name)] for name in folders if data.plain(name) in known}
    named |= {name: classes.index(name) for name in folders if name in classes}  # "A" and "a" may differ
    return {} if any(name.isdecimal() and name not in named for name in folders) else named


def _is_shifted(numbering: data.Numbering, answers: Mapping[str, Array]) -> bool:
    """Whether the model gives a class to nearly all of another folder, and to hardly any of its own."""
    usual = {name: np.bincount(given, minlength=1).argmax() for name, given in answers.items()}
    sure = {top for name, top in usual.items() if _nearly_all(answers[name] == top)}
    return any(number in sure and _nearly_all(answers[name] != number) for name, number in numbering.items())


def _nearly_all(hits: Array) -> bool:
    return bool(hits.size >= _FEW_PROBES and hits.mean() >= 0.8)


def _answers(
    model: Interface, source: Path, folders: Sequence[str], end: Described | None
) -> Iterator[tuple[str, Array]]:
    """The top class of the first samples in each subfolder."""
    from intone.evaluation.float_tail import Tail  # it imports ONNX, which `run` does without

    session = Session(model, saturate=True)
    for name in folders:
        samples, tops = data.split(_items(model, source / name), _slots(model)), []
        for sample in itertools.islice(samples, max(_PROBES // len(folders), 1)):
            with naming(sample.name):
                outputs = session.run(sample.arrays)
                outputs = end.run(sample.arrays, outputs) if isinstance(end, Tail) else outputs
            tops.append(outputs[(end or model).outputs[0].name].argmax())
        yield name, np.array(tops, int)


def labels_of(model: Described) -> list[int]:
    """What the first output gives for each class, if it is the label itself, as in scikit-learn's models."""
    first, classes = model.outputs[0], model.classes if isinstance(model, Interface) else ()
    is_label = first.dtype == "int64" and dims.size(first.shape) == 1 and not first.is_cut
    return data.label_numbers(classes) if is_label and len(classes) > 1 else []


def top_class(model: Described, outputs: Mapping[str, Array]) -> int:
    first, labels = outputs[model.outputs[0].name], labels_of(model)
    return int((first.item() == np.array(labels) if labels else first).argmax())


def class_count(model: Described) -> int | None:
    """If the first output is a label, or one list of scores, for each sample."""
    first = model.outputs[0]
    if labels := labels_of(model):
        return len(labels)
    if first.trim or first.dtype in ("bool", "int32", "int64"):  # these hold positions, not scores
        return None
    if first.is_cut:  # a vector of features would pass for scores
        return None
    if not dims.is_fixed(first.shape) or model.outputs[-1].embedding or _FEATURES.search(first.name):
        return None
    shape = dims.fixed(first.shape)
    count = math.prod(shape)
    if count != max(shape, default=1) or count == 1:
        return None
    return None if isinstance(model, Interface) and _gives_values(model, count) else count


def _gives_values(model: Interface, count: int) -> bool:
    """A regression shows only in its name. A reconstruction has its input's size, but so may a classifier."""
    first = model.outputs[0]
    if model.classes or _SCORES.search(f"{first.name} {model.summary.outputs[first.name].operator}"):
        return False
    if _VALUES.search(first.name):
        return True
    alike = [port for port in model.inputs if math.prod(map(dims.most, port.shape)) == count]
    if any(len(port.shape) > 2 and port.shape == first.shape for port in alike):  # a signal, filtered
        return True
    return bool(alike) and (model.summary.narrowest_layer or count) < count  # an autoencoder's bottleneck
