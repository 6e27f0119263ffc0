"""Text for a language model, as windows of tokens."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import webencodings

from intone.core.channels import Array
from intone.core.files import as_path, reading
from intone.core.language import Language
from intone.errors import IntoneError

MOST_TEXT_BYTES = 1 << 30
_PIECE = 1 << 16  # characters that are tokenized at once


def is_text(source: Any) -> bool:
    """Whether it may be text, and not samples in arrays."""
    if isinstance(source, str | os.PathLike):
        return not as_path(source).is_dir() and as_path(source).suffix.lower() not in (".npz", ".npy", ".csv")
    return source is None or (isinstance(source, Sequence) and all(isinstance(x, str) for x in source))


def read_text(source: Any) -> str:
    """From a file, or from strings that are joined as paragraphs."""
    if isinstance(source, str | os.PathLike):
        with reading(path := as_path(source)), path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_TEXT_BYTES:
                raise IntoneError(f"{path} has over {MOST_TEXT_BYTES:,} bytes. A megabyte of it is plenty.")
            text = str(webencodings.decode(file.read(MOST_TEXT_BYTES), "utf-8", "replace")[0])
        if "\0" in text or text.count("\ufffd") > len(text) / 10:
            raise IntoneError(f"{path} is no text in UTF-8. A language model needs a plain text file.")
    elif source is not None and is_text(source):
        text = "\n\n".join(source).encode(errors="replace").decode()
    else:
        raise IntoneError(
            "a language model needs text: the path of a file with some thousand words such as it will meet, "
            "or a list of strings. On the command line, give it with --data."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def excerpts(text: str, count: int, length: int) -> str:
    """So many runs of characters, spread over a text that has more."""
    if len(text) <= count * length:
        return text
    return "\n".join(
        text[start : start + length] for start in np.linspace(0, len(text) - length, count, dtype=int)
    )


def windows(text: str, language: Language, length: int) -> Iterator[Array]:
    """Each starts as the tokenizer starts a text, and has two tokens or more."""
    marks = language.parsed.encode("a")
    start = marks.ids[: next((at for at, x in enumerate(marks.special_tokens_mask) if not x), 0)][
        : length - 1
    ]
    ids = (token for piece in _pieces(text) for token in language.encode(piece, marked=False))
    while len(window := start + list(itertools.islice(ids, length - len(start)))) > max(len(start), 1):
        yield np.array(window)


def _pieces(text: str) -> Iterator[str]:
    """Cut after lines, where there are any."""
    start = 0
    while start < len(text):
        stop = start + _PIECE
        stop = stop if stop >= len(text) else text.rfind("\n", start, stop) + 1 or stop
        yield text[start:stop]
        start = stop
