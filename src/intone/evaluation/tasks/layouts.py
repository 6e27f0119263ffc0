"""A detector's boxes, from its outputs in any of the usual layouts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pycocotools import mask

from intone.core.channels import Array
from intone.errors import IntoneError
from intone.evaluation.tasks.kinds import BoxFormat
from intone.evaluation.tasks.view import View, are_probabilities, within

_LEAST_SCORE = 0.001
_MOST_BOXES = 100  # of a picture, as COCO counts them
_MOST_CANDIDATES = 3000
_OVERLAP = 0.6  # the IoU over which a weaker box of one class is dropped; detectors use 0.45 to 0.7
_FRACTIONS = 4  # greater coordinates are pixels
_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)  # of YOLO's grids
_YOLOV5_ANCHORS = 3  # in each cell
_BOXES = re.compile("box", re.IGNORECASE)
_CLASSES = re.compile("label|class|categor", re.IGNORECASE)
_SCORES = re.compile("score|conf|prob|logit", re.IGNORECASE)

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Detections:
    corners: Array  # [n, 4]: left, top, right and bottom, as fractions of what the model saw
    scores: Array  # the highest first
    classes: Array


@dataclass(frozen=True)
class _Table:
    """One output, with a row or a column for each box."""

    output: str
    kind: Literal["yolov5", "yolov8", "detections"]
    by_columns: bool

    def __str__(self) -> str:
        return {"yolov5": "YOLOv5's boxes", "yolov8": "YOLOv8's boxes"}.get(self.kind, "detections")

    def read(self, outputs: Outputs) -> tuple[Array, Array, Array | None]:
        """The boxes, their scores, and their classes unless there is a score for each."""
        table = outputs[self.output].reshape(outputs[self.output].shape[-2:]).astype(np.float32)
        boxes, rest = np.split(table.T if self.by_columns else table, [4], 1)
        if self.kind == "detections":
            return boxes, rest[:, 0], rest[:, 1]
        return boxes, rest[:, :1] * rest[:, 1:] if self.kind == "yolov5" else rest, None


@dataclass(frozen=True)
class _Scored:
    """An output of boxes, and one with each class's score for each."""

    boxes: str
    scores: str
    are_logits: bool
    background: int | None  # the class that stands for no object

    def __str__(self) -> str:
        background = "" if self.background is None else f" (class {self.background} is the background)"
        return f"boxes with {'logits' if self.are_logits else 'scores'}{background}"

    def read(self, outputs: Outputs) -> tuple[Array, Array, Array | None]:
        boxes = outputs[self.boxes].reshape(-1, 4).astype(np.float32)
        scores = _for_each(len(boxes), outputs[self.scores])
        if self.are_logits and self.background is None:
            scores = np.exp(-np.logaddexp(0, -scores))
        elif self.are_logits:
            scores = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
        if self.background is not None:
            scores[:, self.background] = 0
        return boxes, scores, None


@dataclass(frozen=True)
class _Listed:
    """Outputs of boxes, of their scores and of their classes."""

    boxes: str
    scores: str
    classes: str

    def __str__(self) -> str:
        return "detections"

    def read(self, outputs: Outputs) -> tuple[Array, Array, Array | None]:
        return outputs[self.boxes].reshape(-1, 4), outputs[self.scores].ravel(), outputs[self.classes].ravel()


@dataclass(frozen=True)
class Layout:
    reader: _Table | _Scored | _Listed
    box_format: BoxFormat
    overlap: bool  # whether several boxes stand for one object

    def __str__(self) -> str:
        return f"{self.reader}, as {self.box_format}"

    def both(self, view: View) -> tuple[Detections, Detections]:
        """The original's, and the program's."""
        theirs, ours = self.reader.read(view.compared.expected), self.reader.read(view.compared.actual)
        if not are_probabilities(theirs[1]) or not _are_boxes(theirs[0], self.box_format):
            raise IntoneError(
                f"the original's outputs are not {self}: sizes must be positive, and scores from 0 to 1. "
                "Check --outputs and --box-format. Offsets from anchors must be decoded within the model."
            )
        reach = np.abs(theirs[0] if theirs[0].size else ours[0]).max(initial=0)
        unit = np.tile(view.size, 2) if reach > _FRACTIONS else 1

        def detections(boxes: Array, scores: Array, classes: Array | None) -> Detections:
            order = np.flatnonzero(scores >= _LEAST_SCORE)
            order = order[np.argsort(-scores.ravel()[order], kind="stable")[:_MOST_CANDIDATES]]
            if classes is None:
                rows, classes = np.divmod(order, scores.shape[1])
            else:
                rows, classes = order, np.rint(classes[order]).astype(int)
            corners = within(_corners(boxes[rows], self.box_format) / unit, view.region).clip(0, 1)
            kept = _suppressed(corners, classes) if self.overlap else slice(_MOST_BOXES)
            return Detections(corners[kept], scores.ravel()[order][kept], classes[kept])

        return detections(*theirs), detections(*ours)


def layout_of(view: View, kind: str | None, box_format: BoxFormat | None) -> Layout | None:
    """From one sample's outputs of the original. None if they are no detector's."""
    outputs = view.compared.expected
    reader: _Table | _Scored | _Listed | None = None if kind else _apart(outputs)
    if not (reader := reader or _table(view, kind)):
        return None
    if isinstance(reader, _Table):
        is_raw = reader.kind != "detections"
        return Layout(reader, box_format or ("cxcywh" if is_raw else "xyxy"), is_raw)
    is_detr = reader.boxes == "pred_boxes"
    box_format = box_format or ("cxcywh" if is_detr else _corner_order(view, reader.boxes))
    return Layout(reader, box_format, isinstance(reader, _Scored) and not is_detr)


def _corner_order(view: View, name: str) -> BoxFormat:
    """TensorFlow puts y first, and nothing but its name for the output shows that."""
    is_tensorflow = "detection_boxes" in name
    if _are_boxes(view.compared.expected[name].reshape(-1, 4), "xyxy") and (
        is_tensorflow or view.frame.channels_first
    ):
        return "yxyx" if is_tensorflow else "xyxy"
    raise IntoneError(
        f'it is not clear what the four numbers of "{name}" are. Say it with --box-format: xyxy, yxyx, xywh '
        "or cxcywh. Offsets from anchors must be decoded within the model."
    )


def _apart(outputs: Outputs) -> _Scored | _Listed | None:
    shaped = [name for name, array in outputs.items() if array.ndim in (2, 3, 4) and array.shape[-1] == 4]
    if len(found := [name for name in shaped if _BOXES.search(name)] or shaped) != 1:
        return None
    boxes, count = found[0], outputs[found[0]].size // 4
    others = {name: array for name, array in outputs.items() if name != boxes and count in array.shape}
    vectors = [name for name, array in others.items() if array.size == count]
    named = [name for name in vectors if _CLASSES.search(name) and not _SCORES.search(name)]
    classes = named or [name for name in vectors if others[name].dtype.kind != "f"]
    scores = [name for name in (vectors if classes else others) if name not in classes]
    scores = [name for name in scores if _SCORES.search(name)] or scores
    if len(scores) != 1 or len(classes) > 1:
        return None
    if classes:
        return _Listed(boxes, scores[0], classes[0])
    if count < 2:  # a model that locates one thing, or no detector at all
        return None
    table = _for_each(count, others[scores[0]])
    are_logits = not are_probabilities(table)
    # Most boxes are no object, so only the background scores high for most.
    usual = np.median(table, 0)
    has_background = len(usual) > 1 and usual.max() > (0 if are_logits else 0.5)
    return _Scored(boxes, scores[0], are_logits, int(usual.argmax()) if has_background else None)


def _table(view: View, kind: str | None) -> _Table | None:
    name, array = next(iter(view.compared.expected.items()))
    if array.ndim < 2 or array.shape[:-2] not in ((), (1,)):
        return None
    rows, columns = array.shape[-2:]
    table = array.reshape(rows, columns)
    has_classes = columns == 6 and array.shape != (1, 6) and (table[:, 5] == np.rint(table[:, 5])).all()
    if kind == "detections" or (has_classes and not kind):
        return _Table(name, "detections", False) if columns == 6 else None
    if not kind and view.planes(array) is not None:
        return None
    width, height = view.size
    cells = {sum(-(-width // step) * -(-height // step) for step in steps) for steps in _STRIDES}
    anchored = {_YOLOV5_ANCHORS * count for count in cells}
    by_columns = rows not in cells | anchored and (columns in cells | anchored or columns > rows)
    count, numbers = (columns, rows) if by_columns else (rows, columns)
    if numbers < 5 + (kind == "yolov5"):
        return None
    if kind == "yolov5" or (not kind and count in anchored and numbers > 5):
        return _Table(name, "yolov5", by_columns)
    if kind or (by_columns and count in cells):
        return _Table(name, "yolov8", by_columns)
    boxes, scores, _ = _Table(name, "yolov8", by_columns).read(view.compared.expected)
    if are_probabilities(scores) and not are_probabilities(boxes):
        raise IntoneError(
            f'it is not clear whether "{name}" has an objectness before its classes\' scores. '
            "Give --outputs yolov5 if it has, and --outputs yolov8 if not."
        )
    return None


def _for_each(count: int, scores: Array) -> Array:
    """[boxes, classes], from that or its transpose."""
    by_columns = scores.ndim > 1 and scores.shape[-1] == count != scores.shape[-2]
    return (scores.reshape(-1, count).T if by_columns else scores.reshape(count, -1)).astype(np.float32)


def _are_boxes(boxes: Array, box_format: BoxFormat) -> bool:
    """A few of those that mean nothing may be inside out."""
    corners = _corners(boxes, box_format)
    return bool((corners[:, 2:] < corners[:, :2]).any(1).sum() <= 0.05 * len(boxes))


def _corners(boxes: Array, box_format: BoxFormat) -> Array:
    first, second = np.split(boxes.astype(np.float64), 2, 1)
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    if box_format == "xywh":
        return np.hstack([first, first + second])
    return np.hstack([first, second] if box_format == "xyxy" else [first[:, ::-1], second[:, ::-1]])


def sized(corners: Array) -> Array:
    """As COCO has boxes: left, top, width and height."""
    return np.hstack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clip(0)])


def overlaps(a: Array, b: Array) -> Array:
    """The IoU of each pair of boxes."""
    return np.reshape(mask.iou(sized(a), sized(b), np.zeros(len(b), np.uint8)), (len(a), len(b)))


def _suppressed(corners: Array, classes: Array) -> Array:
    """The positions that non-maximum suppression keeps."""
    kept, left = list[int](), np.arange(len(corners))
    while left.size and len(kept) < _MOST_BOXES:
        kept.append(best := left[0])
        left = left[1:]
        left = left[
            (classes[left] != classes[best]) | (overlaps(corners[[best]], corners[left])[0] <= _OVERLAP)
        ]
    return np.array(kept, int)
