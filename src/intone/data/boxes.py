"""A picture's labelled boxes, from COCO's JSON file or from YOLO's text files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np
import webencodings

from intone.core.channels import Array
from intone.core.files import reading
from intone.data.images import Placement
from intone.data.label_files import LabelIndex
from intone.data.sources import files_in
from intone.errors import IntoneError

_SLACK = 0.02  # of a side, for rounding


@dataclass(frozen=True)
class Objects:
    corners: Array  # [n, 4]: left, top, right and bottom, as fractions of the picture
    categories: Array
    crowds: Array  # whether each is a region of many objects, in which detections count neither way


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width and height, in pixels
    iscrowd: bool = False


class _Category(msgspec.Struct):
    id: int
    name: str = ""


class _Dataset(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class Coco:
    def __init__(self, path: Path) -> None:
        def wrong(error: object) -> IntoneError:
            return IntoneError(
                f"{path} is not a COCO file of boxes: {error}. Repair it, or export it again as COCO JSON."
            )

        with reading(path, (ValueError, msgspec.MsgspecError, RecursionError), wrong):
            dataset = msgspec.json.decode(_text(path), type=_Dataset, strict=False)
        self._path, self.names = path, {category.id: category.name for category in dataset.categories}
        self._annotations = {str(image.id): list[_Annotation]() for image in dataset.images}
        if len(self._annotations) < len(dataset.images):
            raise wrong("several of its images have one id")
        for annotation in dataset.annotations:
            if annotation.category_id not in self.names:
                raise wrong(f"it has no category {annotation.category_id}")
            if not all(map(math.isfinite, annotation.bbox)) or min(annotation.bbox[2:]) < 0:
                raise wrong(f"{list(annotation.bbox)} is no left, top, width and height")
            self._annotations.get(str(annotation.image_id), []).append(annotation)
        # Windows' paths take either kind of slash.
        self._images = LabelIndex((PureWindowsPath(image.file_name), image) for image in dataset.images)

    def objects(self, picture: Placement, root: Path) -> Objects | None:
        if not (image := self._images.find(picture.path, root)):
            return None
        width, height = (image.width, image.height) if image.width and image.height else picture.size
        picture.check_proportions(f"its entry in {self._path}", width, height)
        annotations = self._annotations[str(image.id)]
        boxes = np.array([annotation.bbox for annotation in annotations]).reshape(-1, 2, 2)
        return Objects(
            (boxes.cumsum(1) / (width, height)).reshape(-1, 4),
            np.array([annotation.category_id for annotation in annotations], int),
            np.array([annotation.iscrowd for annotation in annotations], bool),
        )


class Yolo:
    def __init__(self, folder: Path) -> None:
        self.names: Mapping[int, str] = {}
        self._files = LabelIndex((file.relative_to(folder), file) for file in files_in(folder, {".txt"}))

    def objects(self, picture: Placement, root: Path) -> Objects | None:
        if not (file := self._files.find(picture.path, root)):
            return None
        with reading(file):
            lines = enumerate(_text(file).splitlines(), 1)
        rows = [_row(f"{file}, line {number}", line) for number, line in lines if line.strip()]
        table = np.array(rows).reshape(-1, 5)
        return Objects(table[:, 1:], table[:, 0].astype(int), np.zeros(len(rows), bool))


def _text(path: Path) -> str:
    return str(webencodings.decode(path.read_bytes(), "utf-8", "replace")[0])


def _row(where: str, line: str) -> list[float]:
    """The class and the corners of a box, or of the box around a polygon."""
    form = "Write the class number, the centre's x and y, the width and the height, with spaces between them."
    try:
        category, *numbers = map(float, line.split())
    except ValueError:
        raise IntoneError(f"{where}: {line.strip()[:60]!r} is not a row of numbers. {form}") from None
    if len(numbers) < 4 or len(numbers) % 2:
        raise IntoneError(f"{where} has {len(numbers) + 1} numbers. {form}")
    if not (category.is_integer() and 0 <= category < 2**31):
        raise IntoneError(f"{where}: {category:g} is not a class number. {form}")
    if not all(-_SLACK <= number <= 1 + _SLACK for number in numbers):
        raise IntoneError(
            f"{where} has numbers outside 0 to 1. Divide them by the picture's width and height."
        )
    points = np.reshape(numbers, (-1, 2))
    if len(points) == 2:
        points = points[0] + points[1] * [[-0.5], [0.5]]
    return [category, *points.min(0), *points.max(0)]
