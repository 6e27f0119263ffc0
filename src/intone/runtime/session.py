"""A model, ready to run."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from intone.codegen import KernelCall
from intone.core.channels import Array
from intone.model import Model
from intone.model.input_range import encoded
from intone.runtime.backends import check_model, target_of, thread_count
from intone.runtime.native import Native
from intone.runtime.processor import pick_target
from intone.runtime.reference import run_reference
from intone.runtime.runner import Runner

_Run = Callable[[Mapping[str, Any]], dict[str, Array]]


class Session:
    """Runs a model. It may be called from several threads at once, and after a fork.

    `threads` defaults to the cores that this process may use. The `native` backend compiles the model
    for this processor, or for a lesser `target`; the `reference` backend interprets it. Every choice
    gives the same bits. A sample far outside the calibrated range is an error in `run`, unless `saturate`
    asks to clip it to that range.
    """

    def __init__(
        self,
        model: Model,
        threads: int | None = None,
        backend: Literal["native", "reference"] = "native",
        target: str | None = None,
        saturate: bool = False,
    ) -> None:
        check_model(model, "Session")
        model.refuse_language("Session")
        self.model, self.threads = model, thread_count(threads)
        self._arguments = (model, threads, backend, target, saturate)
        self.target: str | None = None
        self._on_reals: _Run
        self._on_codes: _Run
        if picked := target_of(backend, target):
            native, self.target = Native(model, picked, self.threads), picked.name
            self._on_reals = Runner(model, native, reals=True, saturate=saturate)
            self._on_codes = Runner(model, native, reals=False)
            if any(port.is_count or port.masked for port in model.outputs):
                whole = self._on_reals
                self._on_reals = lambda inputs: model.trimmed(whole(inputs))
        else:
            self._on_reals = lambda inputs: model.decode(
                run_reference(model, encoded(model, inputs, saturate))
            )
            self._on_codes = lambda codes: run_reference(model, codes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or one sent to another process, starts afresh from the model."""
        return Session, self._arguments

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """From the original model's inputs to its outputs, with its names, shapes and dtypes."""
        return self._on_reals(inputs)

    def run_integer(self, codes: Mapping[str, Any]) -> dict[str, Array]:
        """From input codes, as `Model.encode` gives them, to output codes."""
        return self._on_codes(codes)


def profile(
    model: Model, inputs: Mapping[str, Any], threads: int, repeats: int
) -> list[tuple[KernelCall, float]]:
    """Each kernel with the seconds that it takes."""
    native = Native(model, pick_target(None), threads)
    return list(zip(native.calls, Runner(model, native, reals=True).profile(inputs, repeats), strict=True))
