"""A detector's mean average precision, as COCO defines it."""

import contextlib
import io
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from intone.core.channels import Array
from intone.data.boxes import Coco, Objects, Yolo
from intone.data.images import WHOLE
from intone.errors import IntoneError
from intone.evaluation.tasks.layouts import Detections, Layout, overlaps, sized
from intone.evaluation.tasks.task import LABELS, ORIGINAL, PROGRAM, Labels, Mark, Panel, Scores
from intone.evaluation.tasks.view import View, within

log = logging.getLogger(__name__)

_NOTHING = Objects(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool))
_HIT = 0.5  # IoU
_USUALLY = 2 / 3  # of the objects that a trained detector finds, it names more than these rightly
_SHOWN_SCORE = 0.3


class Detection:
    def __init__(self, layout: Layout, labels: Labels | None) -> None:
        self._layout, self._labels = layout, labels
        self._source = labels and (Yolo(labels.path) if labels.path.is_dir() else Coco(labels.path))
        self._pictures: list[tuple[Objects, Detections, Detections]] = []
        self._categories: dict[int, int] = {}  # of the model's classes
        self._cropped = False

    def add(self, view: View) -> None:
        theirs, ours = self._layout.both(view)
        if self._labels and view.placement:
            objects = self._objects(view)
            self._labels.note(view.placement, objects is not None)
            self._cropped |= view.placement.in_picture != WHOLE
            if objects or isinstance(self._source, Yolo):  # which has no file for a picture of nothing
                self._pictures.append((objects or _NOTHING, theirs, ours))

    def _objects(self, view: View) -> Objects | None:
        """Those that a crop cuts more than half off count neither way."""
        if not (self._source and self._labels and view.placement):
            return None
        if not (objects := self._source.objects(view.placement, self._labels.root)):
            return None
        whole = within(objects.corners.clip(0, 1), view.placement.in_picture)
        seen = whole.clip(0, 1)
        is_cut = 2 * sized(seen)[:, 2:].prod(1) < sized(whole)[:, 2:].prod(1)
        return Objects(seen, objects.categories, objects.crowds | is_cut)

    def scores(self) -> Scores:
        if not (self._labels and self._source):
            return Scores(str(self._layout))
        self._labels.check("count as empty" if isinstance(self._source, Yolo) else "count for no mAP")
        if self._cropped:
            log.warning(
                "pictures were cropped, so mAP is that of what the model saw. Most detectors are trained "
                "otherwise: quantize with --resize letterbox or --resize stretch"
            )
        objects, theirs, ours = zip(*self._pictures, strict=True)
        if all(picture.crowds.all() for picture in objects):
            raise IntoneError(f"{self._labels.path} has no box in these pictures. Give some with objects.")
        used = {int(category) for picture in objects for category in picture.categories}
        numbering, self._categories = _numbering(self._source.names, used, _hits(objects, theirs))
        program, original = (_precisions(objects, found, self._categories) for found in (ours, theirs))
        return Scores(f"{self._layout}; {numbering}", program, original)

    def panels(self, view: View) -> list[Panel]:
        names, panels = self._source.names if self._source else {}, []

        def mark(corners: Array, category: int, score: str = "") -> Mark:
            return Mark(corners.tolist(), category, f"{names.get(category) or category} {score}".strip())

        if objects := self._objects(view):
            counted = zip(objects.corners[~objects.crowds], objects.categories[~objects.crowds], strict=True)
            panels.append(Panel(LABELS, view.pixels, marks=[mark(*labelled) for labelled in counted]))
        for title, found in zip((ORIGINAL, PROGRAM), self._layout.both(view), strict=True):
            marks = [
                mark(corners, self._categories[index], f"{score:.2f}")
                if index in self._categories
                else Mark(corners.tolist(), index, f"class {index} {score:.2f}")
                for corners, score, index in zip(found.corners, found.scores, found.classes, strict=True)
                if score >= _SHOWN_SCORE
            ]
            caption = f"{title}: {len(marks)} with a score of {_SHOWN_SCORE} or more"
            panels.append(Panel(caption, view.pixels, marks=marks))
        return panels


def _hits(objects: Iterable[Objects], detections: Iterable[Detections]) -> Mapping[tuple[int, int], float]:
    """For each class and category, the scores of the best detections that lie on labelled objects."""
    hits = defaultdict[tuple[int, int], float](float)
    for labelled, found in zip(objects, detections, strict=True):
        for category, ious in zip(
            labelled.categories, overlaps(labelled.corners, found.corners), strict=True
        ):
            for best in np.flatnonzero(ious >= _HIT)[:1]:
                hits[int(found.classes[best]), int(category)] += found.scores[best]
    return hits


def _numbering(
    listed: Iterable[int], used: set[int], hits: Mapping[tuple[int, int], float]
) -> tuple[str, dict[int, int]]:
    """Of the usual ways to number categories, the one that the original follows best, with its words."""
    ways = {
        f"class n is the label n{words}": {category + shift: category for category in used.union(listed)}
        for shift, words in ((0, ""), (1, " - 1"), (-1, " + 1"))
    } | {
        f"the categories, in the order of their ids, are the classes from {first}": dict(
            enumerate(sorted(listed), first)
        )
        for first in (0, 1)
    }
    explained = {words: sum(hits.get(pair, 0) for pair in way.items()) for words, way in ways.items()}
    best = max(explained, key=explained.__getitem__)
    if explained[best] < _USUALLY * sum(hits.values()):
        log.warning(
            "the original often finds an object and gives it another class than its label, so mAP may be too "
            "low. Number the categories as the model numbers its classes"
        )
    return best, ways[best]


def _precisions(
    objects: Sequence[Objects], detections: Sequence[Detections], categories: Mapping[int, int]
) -> dict[str, float]:
    labels = [
        {"image_id": picture, "bbox": box, "category_id": int(category), "iscrowd": int(is_crowd)}
        for picture, labelled in enumerate(objects)
        for box, category, is_crowd in zip(
            sized(labelled.corners).tolist(), labelled.categories, labelled.crowds, strict=True
        )
    ]
    results = [
        {"image_id": picture, "bbox": box, "category_id": categories[index], "score": score}
        for picture, found in enumerate(detections)
        for box, index, score in zip(sized(found.corners).tolist(), found.classes, found.scores, strict=True)
        if index in categories
    ]

    def dataset(annotations: Sequence[Mapping[str, Any]]) -> Any:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": picture} for picture in range(len(objects))],
            "categories": [{"id": category} for category in set(categories.values()) | used],
            # It takes the id 0 for no match. Areas only sort objects by size, which is not reported.
            "annotations": [{"id": at, "area": 1, **box} for at, box in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    used = {int(category) for labelled in objects for category in labelled.categories}
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
        evaluation = COCOeval(dataset(labels), dataset(results), "bbox")
        params = evaluation.params
        params.areaRng, params.maxDets = params.areaRng[:1], params.maxDets[-1:]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = np.ma.masked_less(evaluation.eval["precision"], 0)  # -1 for a category without objects
    return {"mAP": 100 * float(precision.mean()), "mAP50": 100 * float(precision[0].mean())}
