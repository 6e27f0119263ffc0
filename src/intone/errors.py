"""The errors that a user can cause."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

WHOLE = (
    "the whole of intone, and not only intone-runtime. Install its wheel, or `pip install .` in its folder."
)


class IntoneError(Exception):
    """A problem with a file, a model, an input or an option. The message says what to do."""


class VerificationError(IntoneError):
    """A file is damaged, or a program is malformed, could overflow or could index out of bounds."""


def suggestion(name: object, known: Sequence[str], most: int = 40) -> str:
    """A sentence or two that list the right names."""
    import difflib

    close = difflib.get_close_matches(str(name), known, 1)
    listed = ", ".join(known[:most]) + (", ..." if len(known) > most else "")
    return (f' Did you mean "{close[0]}"?' if close else "") + f" Choose from: {listed}."


@contextmanager
def needing(what: str, remedy: str) -> Iterator[None]:
    """Around an import that the small install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise IntoneError(f"{what} needs {remedy} ({error}.)") from None


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Put a name, such as a sample's, before the message of an error."""
    try:
        yield
    except IntoneError as error:
        raise IntoneError(f"{where}: {error}") from None
