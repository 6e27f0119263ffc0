"""Running a command, with its notes, warnings and errors on stderr."""

import logging
import sys
from collections.abc import Sequence
from typing import TextIO

from intone.cli import commands, compile, evaluate, generate, quantize, report, tune  # noqa: F401  (registers them)
from intone.cli.app import app
from intone.cli.text import printable
from intone.core.progress import status
from intone.core.system import prepare_streams
from intone.errors import IntoneError


class _Handler(logging.StreamHandler[TextIO]):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def format(self, record: logging.LogRecord) -> str:
        return printable(
            f"{'warning' if record.levelno >= logging.WARNING else 'note'}: {record.getMessage()}"
        )

    def emit(self, record: logging.LogRecord) -> None:
        """Each warning once, also where a command quantizes several times."""
        if record.getMessage() not in self._warned:
            status.erase()
            super().emit(record)
        if record.levelno >= logging.WARNING:
            self._warned.add(record.getMessage())


def enter(arguments: Sequence[str] | None) -> None:
    """Exits 2 for an error of the user's, and 1 for a check that fails."""
    logger, handler = logging.getLogger("intone"), _Handler()
    logger.addHandler(handler)
    logger.propagate = False  # libraries that intone calls set up the root logger
    if arguments is None:
        prepare_streams()
    try:
        status.erase()
        app(arguments, prog_name="intone", windows_expand_args=False)  # a prompt is no pattern
    except (IntoneError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
