"""A language model, ready to run."""

import threading
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Literal

import numpy as np

from intone.core.channels import Array
from intone.core.files import PathLike
from intone.errors import IntoneError
from intone.model.interface import Interface
from intone.model.signature import LOGIT_BITS, Signature
from intone.runtime.backends import native_of, opened, reference_step, thread_count
from intone.runtime.sampling import Sampler
from intone.runtime.steps import NativeStep


class Generator:
    """Runs a language model, or the bundle of one, on one text at a time.

    `threads`, `backend` and `target` are as for `Session`. The logits depend on the tokens alone: not on
    those choices, nor on the pieces in which a text is fed. `length` counts the tokens in the cache, which
    has room for `context`.
    """

    def __init__(
        self,
        model: Interface | PathLike,
        threads: int | None = None,
        backend: Literal["native", "reference"] = "native",
        target: str | None = None,
    ) -> None:
        self.model = source = opened(model, "Generator")
        if not source.language:
            raise IntoneError("this is no language model, so it generates nothing. Run it in a Session.")
        self.threads = thread_count(threads)
        native = native_of(source, backend, target, self.threads)
        self.target = native.code.target if native else None
        self.vocabulary, self.context, self._piece = Signature.of(source.summary)
        self.length, self._ends = 0, source.language.end_tokens
        self._step = NativeStep(source.summary, native) if native else reference_step(source)
        self._lock, self._changes = threading.RLock(), 0

    def reset(self) -> None:
        """Start a new text."""
        with self._lock:
            self.length, self._changes = 0, self._changes + 1

    def feed(self, ids: Sequence[int]) -> Array:
        """Append tokens to the text. Gives float32 logits [len(ids), vocabulary], for each next token."""
        return np.multiply(self.feed_integer(ids), 2.0**-LOGIT_BITS, dtype=np.float32)

    def feed_integer(self, ids: Sequence[int]) -> Array:
        """The same, with the logits as the program gives them: int32, times 65,536."""
        with self._lock:
            return self._feed(self._checked(ids, self.length), last_only=False)

    def generate(
        self,
        ids: Sequence[int],
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int = 0,
    ) -> Iterator[int]:
        """Start a new text with a prompt, and yield the tokens that follow.

        It stops after `max_tokens`, after an end token, or when the context is full. A `temperature` of 0
        takes the likeliest token, and a `top_k` of 0 sets no limit.
        """
        sample, prompt = Sampler(temperature, top_k, top_p, seed), self._checked(ids, 0)
        if not len(prompt):
            raise IntoneError("the prompt has no tokens. Give it at least one.")
        if max_tokens is not None and not (isinstance(max_tokens, Integral) and max_tokens >= 0):
            raise IntoneError(f"max_tokens cannot be {max_tokens!r}: it must be a whole number, 0 or more.")
        room = self.context - len(prompt) + 1
        return self._generated(prompt, room if max_tokens is None else min(max_tokens, room), sample)

    def _generated(self, ids: Array, count: int, sample: Sampler) -> Iterator[int]:
        with self._lock:
            self.reset()
            seen = self._changes
        for _ in range(count):
            with self._lock:
                if seen != self._changes:
                    raise IntoneError(
                        "the generator was given other tokens while it was generating. "
                        "Make one for each text that is under way."
                    )
                token, seen = sample(self._feed(ids, last_only=True)[0]), self._changes
            yield token
            if token in self._ends:
                return
            ids = np.array([token])

    def _feed(self, ids: Array, last_only: bool) -> Array:
        """The text grows only once all is done, so an interrupted call leaves it as it was."""
        logits = np.empty((1 if last_only else len(ids), self.vocabulary), np.int32)
        for start in range(0, len(ids), self._piece):
            piece = ids[start : start + self._piece]
            rows = np.arange(len(piece))
            wanted, place = (rows[-1:], logits) if last_only else (rows, logits[start : start + len(piece)])
            self._step([piece, self.length + start + rows, wanted], place)
        self.length, self._changes = self.length + len(ids), self._changes + 1
        return logits

    def _checked(self, given: Sequence[int], start: int) -> Array:
        try:
            ids = np.array(given)
        except (ValueError, TypeError):
            ids = np.array(None)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise IntoneError(
                f"{repr(given)[:40]} is no list of token ids. Get one from model.language.encode(text)."
            )
        if ids.size and not 0 <= ids.min() <= ids.max() < self.vocabulary:
            outside = ids.min() if ids.min() < 0 else ids.max()
            raise IntoneError(f"there is no token {outside}: the ids go from 0 to {self.vocabulary - 1}.")
        if start + len(ids) > self.context:
            raise IntoneError(
                f"the text has {start + len(ids):,} tokens, and the model's context has room for "
                f"{self.context:,}. Shorten it, or quantize with a larger option context."
            )
        return ids.astype(np.int64)
