"""`quantize`. What it needs is imported when it is called, so that running a model never imports ONNX."""

from typing import Any

from intone.files import PathLike
from intone.model import Model


def quantize(model: PathLike, calibration: Any = None, **options: Any) -> Model:
    """Compile an ONNX file into a proven integer program.

    `calibration` is an iterable of `{input name: array}` (bare arrays for a single input), which is read
    once, or the path of an .npz, .npy or .csv file or of a folder. docs/quantization.md has the options.
    """
    from intone.pipeline import quantize_file

    return quantize_file(model, calibration, options).model
