"""A model, ready to run."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from intone.core.channels import Array
from intone.core.files import PathLike
from intone.model.input_range import encoded
from intone.model.interface import Interface
from intone.runtime.backends import native_of, opened, reference_run, thread_count
from intone.runtime.runner import Runner

_Run = Callable[[Mapping[str, Any]], dict[str, Array]]


class Session:
    """Runs a model, or the bundle at a path. It may be called from several threads at once, and after a fork.

    `threads` defaults to the cores that this process may use. The `native` backend compiles the model
    for this processor, or for a lesser `target`; the `reference` backend interprets it. Every choice
    gives the same bits. A sample far outside the calibrated range is an error in `run`, unless `saturate`
    asks to clip it to that range. A bundle is compiled already, and is code: run only those that you trust.
    """

    def __init__(
        self,
        model: Interface | PathLike,
        threads: int | None = None,
        backend: Literal["native", "reference"] = "native",
        target: str | None = None,
        saturate: bool = False,
    ) -> None:
        self.model = source = opened(model, "Session")
        source.refuse_language("Session")
        self.threads = thread_count(threads)
        self._arguments = (source, threads, backend, target, saturate)
        self.target: str | None = None
        self._on_reals: _Run
        self._on_codes: _Run
        if native := native_of(source, backend, target, self.threads):
            self.target = native.code.target
            self._on_reals = Runner(source, native, reals=True, saturate=saturate)
            self._on_codes = Runner(source, native, reals=False)
            if any(port.is_count or port.masked for port in source.outputs):
                whole = self._on_reals
                self._on_reals = lambda inputs: source.trimmed(whole(inputs))
        else:
            self._on_codes = interpreted = reference_run(source)
            self._on_reals = lambda inputs: source.decode(interpreted(encoded(source, inputs, saturate)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or one sent to another process, starts afresh from the model, or from the bundle's path."""
        return Session, self._arguments

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """From the original model's inputs to its outputs, with its names, shapes and dtypes."""
        return self._on_reals(inputs)

    def run_integer(self, codes: Mapping[str, Any]) -> dict[str, Array]:
        """From input codes, as `Model.encode` gives them, to output codes."""
        return self._on_codes(codes)
