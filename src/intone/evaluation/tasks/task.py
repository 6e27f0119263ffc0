"""What a model that takes pictures is for, and so how it is judged and shown."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from intone.core.channels import Array
from intone.data import images
from intone.data.label_files import LabelIndex
from intone.data.sources import files_in
from intone.errors import IntoneError
from intone.evaluation.tasks.view import View

log = logging.getLogger(__name__)

LABELS, ORIGINAL, PROGRAM = "labels", "original", "intone"  # the titles of panels
_FEW_SHADES = 4  # three classes, and one to ignore


@dataclass(frozen=True)
class Scores:
    read_as: str
    program: dict[str, float] = field(default_factory=dict)
    original: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Mark:
    """A box on a panel."""

    corners: Sequence[float]  # as fractions of the panel
    colour: int
    text: str


@dataclass(frozen=True)
class Panel:
    title: str
    pixels: Array  # [height, width, channels], from 0 to 1
    classes: Array | None = None  # of each pixel, to tint it by; 0 stays clear
    marks: Sequence[Mark] = ()


class Task(Protocol):
    def add(self, view: View) -> None: ...

    def scores(self) -> Scores: ...

    def panels(self, view: View) -> list[Panel]:
        """After `scores`."""


@dataclass
class Labels:
    """Their file or folder, and how many of the samples were found in it."""

    path: Path
    root: Path  # of the samples: their folder, or the only one
    found: int = 0
    missing: list[Path] = field(default_factory=list)

    def note(self, picture: images.Placement, is_found: bool) -> None:
        self.found += is_found
        self.missing += [] if is_found else [picture.path]

    def check(self, consequence: str) -> None:
        if not self.found:
            raise IntoneError(
                f"{self.path} has no label for any of the pictures, such as {self.missing[0]}. "
                "Give a COCO file that lists them, or a folder of files with their names."
            )
        if self.missing:
            log.warning(
                "%s has no label for %d of the pictures, such as %s, so they %s",
                *(self.path, len(self.missing), self.missing[0], consequence),
            )

    @cached_property
    def _pictures(self) -> list[Path]:
        """Masks or targets."""
        if self.path.resolve().is_relative_to(self.root.resolve()) and self.path.is_dir():
            raise IntoneError(
                f"the labels in {self.path} would be read as samples too. Give a folder of the samples alone."
            )
        files = [file for file in files_in(self.path, images.SUFFIXES) if not _is_inside(file, self.root)]
        if not files:
            raise IntoneError(f"this model's labels are pictures, and {self.path} is no folder of those.")
        return files

    def pictures(self) -> LabelIndex[Path]:
        return LabelIndex((file.relative_to(self.path), file) for file in self._pictures)

    def are_masks(self) -> bool:
        """By the first one. A picture has many shades."""
        mask = images.read_mask(self._pictures[0])
        return mask is not None and len(np.unique(mask)) <= _FEW_SHADES


def _is_inside(file: Path, folder: Path) -> bool:
    return file.parent.resolve().is_relative_to(folder.resolve())
