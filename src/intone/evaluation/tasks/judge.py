"""Telling a model's task from its first sample, and following it over all samples."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.errors import IntoneError
from intone.evaluation.metrics import Fidelity, fidelity_of
from intone.evaluation.samples import Described
from intone.evaluation.tasks.detection import Detection
from intone.evaluation.tasks.kinds import Judging, OutputKind
from intone.evaluation.tasks.layouts import layout_of
from intone.evaluation.tasks.pictures import PictureToPicture, resembles_input
from intone.evaluation.tasks.segmentation import Segmentation
from intone.evaluation.tasks.task import Labels, Panel, Task
from intone.evaluation.tasks.view import View
from intone.model import Model
from intone.quantization.verification import Compared

log = logging.getLogger(__name__)

# As exporters and people name outputs.
_MASKS = re.compile("mask|seg", re.IGNORECASE)
_SCORES = re.compile("logit|sigmoid|softmax", re.IGNORECASE)
_FIRST_SHOWN = 3
_HOPELESS = {"mAP50": 5, "mIoU": 10, "PSNR": 10}  # no trained model is this bad


@dataclass(frozen=True)
class Example:
    name: str
    sqnr: float  # in dB, of its worst output
    panels: list[Panel]


class Judge:
    """Unless the user asks for it, a task that cannot be told or read is no error."""

    def __init__(self, model: Model, source: Any, judging: Judging, end: Described | None = None) -> None:
        self._model, self._end, self._judging = model, end or model, judging
        root = Path(source) if isinstance(source, str | os.PathLike) else Path()
        self._labels = Labels(judging.labels, root) if judging.labels else None
        self._task: Task | None = None
        self._shown: list[tuple[float, View]] = []

    def passing(self, compared: Iterable[Compared]) -> Iterator[Compared]:
        """The same results."""
        for position, result in enumerate(compared):
            if self._task or not position:
                try:
                    self._add(result)
                except IntoneError as error:
                    if self._judging.is_asked:
                        raise
                    log.warning("the outputs are compared only as numbers: %s", error)
                    self._task, self._shown = None, []
            yield result

    def _add(self, result: Compared) -> None:
        view = View.of(self._model, result)
        if self._labels and not result.sample.placement:
            raise IntoneError(
                f"labels are matched to the files of pictures, and {result.sample.name} is none. "
                "Give a folder of pictures."
            )
        if not view and self._judging.is_asked:
            raise IntoneError("outputs and box_format are for a model that takes a picture. Leave them out.")
        if not view or not (task := self._task or self._task_of(view)):
            return
        self._task = task
        task.add(view)
        self._shown.append((min(fidelity_of(self._end, [result]).sqnr.values(), default=-np.inf), view))
        self._shown[_FIRST_SHOWN:] = sorted(self._shown[_FIRST_SHOWN:], key=lambda shown: shown[0])[:1]

    def _task_of(self, view: View) -> Task | None:
        kind, labels = self._judging.outputs, self._labels
        if self._end.outputs[0].is_cut and not self._judging.is_asked:
            return None
        if kind not in ("masks", "picture") and (layout := layout_of(view, kind, self._judging.box_format)):
            return Detection(layout, labels)
        name, array = next(iter(view.compared.expected.items()))
        if not kind and (planes := view.planes(array)) is not None:
            kind = self._kind_of(view, name, planes)
        if kind in ("masks", "picture"):
            return (Segmentation if kind == "masks" else PictureToPicture)(view, name, labels)
        if not self._judging.is_asked:
            return None
        shapes = ", ".join(f'"{name}" {list(array.shape)}' for name, array in view.compared.expected.items())
        raise IntoneError(
            f"it is not clear how the outputs {shapes} hold boxes, masks or a picture. Say it with "
            "--outputs, or export the model in a layout that docs/accuracy.md lists. A classifier's labels "
            "are the subfolders of its samples."
        )

    def _kind_of(self, view: View, name: str, planes: Array) -> OutputKind | None:
        """With labels it is one of the two. Without, it may as well be a map of features or of depths."""
        channels = planes.shape[2]
        sums_to_one = channels > 1 and np.allclose(planes.sum(2), 1, atol=1e-3)
        are_numbers = channels == 1 and planes.dtype in (bool, np.int32, np.int64)
        if _MASKS.search(name) or sums_to_one or are_numbers:
            return "masks"
        if channels in (view.frame.channels, 3):
            if self._labels:
                return "masks" if self._labels.are_masks() else "picture"
            if resembles_input(view, planes):
                return "picture"
        is_dense = channels not in (1, 3) and planes.shape[1::-1] == view.size
        return "masks" if self._labels or is_dense or _SCORES.search(name) else None

    def scored(self, fidelity: Fidelity) -> Fidelity:
        """After all results have passed."""
        if not self._task:
            return fidelity
        scores = self._task.scores()
        for name in (name for name, score in scores.original.items() if score < _HOPELESS.get(name, 0)):
            log.warning(
                "the original's %s is only %.1f. Check the labels, --mean, --std and --resize, and that the "
                "outputs are %s",
                *(name, scores.original[name], scores.read_as),
            )
        return dataclasses.replace(
            fidelity,
            agreement=None,
            read_as=scores.read_as,
            metrics=scores.program,
            float_metrics=scores.original,
        )

    def examples(self) -> list[Example]:
        """The first samples, and the worst of the others. After `scored`."""
        if not (task := self._task):
            return []
        return [Example(view.compared.sample.name, sqnr, task.panels(view)) for sqnr, view in self._shown]
