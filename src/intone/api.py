"""The functions that read originals. Each imports ONNX when called, so running a model never does."""

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from intone.core.files import PathLike, as_path, check_writable
from intone.errors import IntoneError
from intone.evaluation.tasks.kinds import BoxFormat, Judging, OutputKind
from intone.model import Model

if TYPE_CHECKING:
    from intone.evaluation.budget import Metric
    from intone.evaluation.metrics import Fidelity
    from intone.evaluation.report import Report
    from intone.evaluation.tuning import Tuned
    from intone.quantization.language.fidelity import TextFidelity


def quantize(
    model: PathLike, calibration: Any = None, *, executor: Executor | None = None, **options: Any
) -> Model:
    """Compile an ONNX or .tflite file, or a language model's folder, into a proven integer program.

    `calibration` is an iterable of `{input name: array}` (bare arrays for a single input), which is read
    once, or the path of an .npz, .npy or .csv file or of a folder. docs/quantization.md has the options.
    An `executor`, such as a process pool or Dask's, runs the float model on the samples.
    A file that is quantized already needs no samples.
    A language model takes the path of a text file, or a list of strings.
    """
    from intone.quantization.language.pipeline import is_language_model, quantize_decoder
    from intone.quantization.pipeline import quantize_file

    if is_language_model(as_path(model), calibration):
        return quantize_decoder(as_path(model), calibration, {**options, "executor": executor}).model
    outcome = quantize_file(model, calibration, options, executor=executor)
    outcome.save_tail()
    return outcome.model


def evaluate(
    model: Model,
    against: PathLike,
    data: Any,
    *,
    labels: PathLike | None = None,
    outputs: OutputKind | None = None,
    box_format: BoxFormat | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    tail: PathLike | None = None,
    saturate: bool = False,
) -> "Fidelity | TextFidelity":
    """Compare the integer program with the original ONNX or .tflite file.

    `data` is as `calibration` for `quantize`; an entry `labels` gives each sample's class.
    For a folder of pictures, `labels` is a COCO file, or a folder of YOLO's text files, of masks or of target
    pictures. `outputs` and `box_format` say what the outputs hold, where their shapes leave that open.
    An `executor` runs both models on the samples. `tail` is the float rest of a model that was cut.
    A sample far outside the calibrated range is an error, unless `saturate` asks to clip it to that range.
    A language model takes a text, and gives `perplexity`, `divergence` and `agreement`.
    """
    from intone.evaluation import compare
    from intone.evaluation.language import evaluate_text

    if _checked(model).language:
        others = {"labels": labels, "outputs": outputs, "box_format": box_format, "executor": executor}
        return evaluate_text(
            model, as_path(against), data, threads, {**others, "tail": tail, "saturate": saturate}
        )

    rest = None if tail is None else as_path(tail)
    judging = _judging(labels, outputs, box_format)
    return compare.evaluate(model, as_path(against), data, threads, executor, rest, saturate, judging)


def report(
    model: Model,
    against: PathLike,
    data: Any,
    path: PathLike,
    *,
    labels: PathLike | None = None,
    outputs: OutputKind | None = None,
    box_format: BoxFormat | None = None,
    probes: int | None = None,
    executor: Executor | None = None,
) -> "Report":
    """Write one HTML file that shows where the accuracy goes and what to try, and return its main findings.

    `data`, `labels`, `outputs` and `box_format` are as for `evaluate`. Each layer is measured on `probes` of
    the samples: by default 8 to 128, by the model's size. docs/accuracy.md explains the figures.
    """
    from intone.evaluation.report import write_report
    from intone.importers.onnx.file import files_of

    check_writable(path, keep=files_of(as_path(against)))
    judging = _judging(labels, outputs, box_format)
    return write_report(_checked(model), as_path(against), data, as_path(path), probes, executor, judging)


def tune(
    model: PathLike,
    data: Any,
    *,
    max_drop: float | None = None,
    min_sqnr: float | None = None,
    metric: "Metric | None" = None,
    executor: Executor | None = None,
    **options: Any,
) -> "Tuned":
    """Quantize with `options`, and widen as little as keeps the integer program within a budget.

    `max_drop` is in points of accuracy where `data` has labels, else of agreement, or in the unit of
    `metric(outputs, positions)`, which scores the outputs of the samples at those positions; higher is
    better. The result has `met`, `model`, `options`, `held_back` and `save_config(path)`.
    """
    from intone.evaluation import tuning
    from intone.evaluation.budget import Budget

    tuned = tuning.tune(as_path(model), data, options, Budget(max_drop, min_sqnr, metric), executor)
    tuned.outcome.save_tail()
    return tuned


def compile(
    model: Model, path: PathLike, targets: Iterable[str] | None = None, systems: Iterable[str] | None = None
) -> None:
    """Write a bundle, which `Session` and `Generator` run without a compiler.

    `systems` are names such as `linux-x86_64` or `macos-aarch64`, `windows` for both processors, or `all`.
    By default it is this system. Each gets those of the `targets` that it can have, and by default all such.
    """
    from intone.export.bundle.writer import write_bundle

    write_bundle(_checked(model), as_path(path), targets, systems)


def _judging(labels: PathLike | None, outputs: OutputKind | None, box_format: BoxFormat | None) -> Judging:
    return Judging(None if labels is None else as_path(labels), outputs, box_format)


def _checked(model: object) -> Model:
    if not isinstance(model, Model):
        raise IntoneError(f"{repr(model)[:60]} is no model. Get one from intone.quantize or intone.load.")
    return model
