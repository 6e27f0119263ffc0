"""What a user may say of a model's outputs. The command line reads this without loading the rest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from intone.errors import IntoneError, suggestion

OutputKind = Literal["yolov5", "yolov8", "detections", "masks", "picture"]
BoxFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]


@dataclass(frozen=True)
class Judging:
    labels: Path | None = None
    outputs: OutputKind | None = None
    box_format: BoxFormat | None = None

    def __post_init__(self) -> None:
        for name, choices in (("outputs", get_args(OutputKind)), ("box_format", get_args(BoxFormat))):
            if (given := getattr(self, name)) not in (None, *choices):
                raise IntoneError(f"{name} cannot be {given!r}.{suggestion(given, choices)}")
        if self.labels and not self.labels.exists():
            raise IntoneError(f"{self.labels} does not exist. Give a COCO file, or a folder of labels.")

    @property
    def is_asked(self) -> bool:
        return bool(self.labels or self.outputs or self.box_format)
