"""The peak signal-to-noise ratio of a model that gives a picture, such as a denoiser or an upscaler."""

import numpy as np
from PIL import Image

from intone.core.channels import Array
from intone.core.images import ImagePreparation
from intone.data.images import read_picture
from intone.errors import IntoneError
from intone.evaluation.metrics import decibels
from intone.evaluation.tasks.task import ORIGINAL, PROGRAM, Labels, Panel, Scores
from intone.evaluation.tasks.view import View, as_pixels, in_pixels, part

_RANGES = (0, 1), (-1, 1), (0, 255)  # from black to white
_ALIKE = 0.8  # the correlation of two pictures' coarse forms
_GAIN = 16  # makes a difference of a few grey levels visible


class PictureToPicture:
    def __init__(self, first: View, output: str, labels: Labels | None) -> None:
        self._output, self._labels, self._targets = output, labels, labels and labels.pictures()
        planes = part(first.both_planes(output)[0], first.region)
        if planes.shape[2] not in (1, 3):
            raise IntoneError(f'"{output}" has {planes.shape[2]} channels, and a picture has 1 or 3.')
        self._words, self._scale = _likeliest_scale(first, planes, self._target(first, planes.shape))
        self._ratios: dict[str, list[float]] = {}

    def _pictures(self, view: View) -> list[Array]:
        both = view.both_planes(self._output)
        return [as_pixels(part(planes, view.region), self._scale).clip(0, 1) for planes in both]

    def _target(self, view: View, shape: tuple[int, ...]) -> Array | None:
        """The part of it that the model saw, at the output's size."""
        if not (self._targets and self._labels and view.placement):
            return None
        if not (file := self._targets.find(view.placement.path, self._labels.root)):
            return None
        target = read_picture(file, shape[2])
        view.placement.check_proportions(f"the target {file}", *target.size)
        box = in_pixels(view.placement.in_picture, *target.size)
        resized = target.resize((shape[1], shape[0]), Image.Resampling.BICUBIC, box)
        return np.asarray(np.asarray(resized) / 255).reshape(shape)

    def add(self, view: View) -> None:
        theirs, ours = self._pictures(view)
        pairs, target = {"between": (theirs, ours)}, self._target(view, theirs.shape)
        if self._labels and view.placement:
            self._labels.note(view.placement, target is not None)
        if target is not None:
            pairs |= {ORIGINAL: (target, theirs), PROGRAM: (target, ours)}
        for name, (a, b) in pairs.items():
            self._ratios.setdefault(name, []).append(decibels(1, float(np.square(a - b, dtype=float).mean())))

    def scores(self) -> Scores:
        means = {name: float(np.mean(ratios)) for name, ratios in self._ratios.items()}
        between = {"PSNR to the original": means["between"]}
        if not self._labels:
            return Scores(self._words, between)
        self._labels.check("count only for the PSNR to the original")
        return Scores(self._words, {"PSNR": means[PROGRAM], **between}, {"PSNR": means[ORIGINAL]})

    def panels(self, view: View) -> list[Panel]:
        theirs, ours = self._pictures(view)
        target = self._target(view, theirs.shape)
        return [
            Panel("input", view.pixels) if target is None else Panel("target", target),
            Panel(ORIGINAL, theirs),
            Panel(PROGRAM, ours),
            Panel(f"their difference, times {_GAIN}", _GAIN * np.abs(theirs - ours)),
        ]


def _likeliest_scale(view: View, planes: Array, target: Array | None) -> tuple[str, ImagePreparation]:
    """The one in which the original's picture comes closest to its target, or else to the input."""
    given = view.preparation
    scales = {
        f"a picture from {low} to {high}": ImagePreparation(
            (-low / (high - low),), (1 / (high - low),), given.bgr
        )
        for low, high in _RANGES
    }
    if planes.shape[2] == view.frame.channels and (view.model.images or view.placement):
        scales["a picture that is scaled as the input is"] = given
    wanted = view.pixels if target is None else target

    def distance(scale: ImagePreparation) -> float:
        pixels = as_pixels(planes, scale)
        return round(float(abs(pixels.mean() - wanted.mean()) + abs(pixels.std() - wanted.std())), 4)

    return min(scales.items(), key=lambda entry: distance(entry[1]))


def resembles_input(view: View, planes: Array) -> bool:
    """Whether it is light where the input is."""
    a, b = (
        np.asarray(Image.fromarray(x.mean(2, np.float32)).resize((16, 16), Image.Resampling.BOX)).ravel()
        for x in (view.pixels, part(planes, view.region))
    )
    a, b = a - a.mean(), b - b.mean()
    return bool(a @ b > _ALIKE * np.linalg.norm(a) * np.linalg.norm(b))
