"""The functions that read ONNX. Each imports what it needs when called, so running a model never does."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from intone.errors import IntoneError
from intone.files import PathLike, as_path
from intone.model import Model

if TYPE_CHECKING:
    from intone.analysis.fidelity import Fidelity


def quantize(
    model: PathLike, calibration: Any = None, *, executor: Executor | None = None, **options: Any
) -> Model:
    """Compile an ONNX file into a proven integer program.

    `calibration` is an iterable of `{input name: array}` (bare arrays for a single input), which is read
    once, or the path of an .npz, .npy or .csv file or of a folder. docs/quantization.md has the options.
    An `executor`, such as a process pool or Dask's, runs the float model on the samples.
    """
    from intone.pipeline import quantize_file

    outcome = quantize_file(model, calibration, options, executor=executor)
    outcome.save_tail()
    return outcome.model


def evaluate(
    model: Model,
    against: PathLike,
    data: Any,
    *,
    threads: int | None = None,
    executor: Executor | None = None,
    tail: PathLike | None = None,
) -> "Fidelity":
    """Compare the integer program with the original ONNX file.

    `data` is as `calibration` for `quantize`; an entry `labels` gives each sample's class.
    An `executor` runs both models on the samples. `tail` is the float rest of a model that was cut.
    """
    from intone.analysis import evaluation

    rest = None if tail is None else as_path(tail)
    return evaluation.evaluate(_checked(model), as_path(against), data, threads, executor, rest)


def _checked(model: object) -> Model:
    if not isinstance(model, Model):
        raise IntoneError(f"{repr(model)[:60]} is no model. Get one from intone.quantize or intone.load.")
    return model
