"""The command line: arguments in, text out."""

import logging
import signal
import sys
from collections.abc import Sequence

from intone.cli import commands, quantize
from intone.cli.app import app
from intone.cli.text import printable
from intone.errors import IntoneError

__all__ = ["commands", "main", "quantize"]


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(
            f"{'warning' if record.levelno >= logging.WARNING else 'note'}: {record.getMessage()}"
        )


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits 2 for an error of the user's, and 1 for a check that fails."""
    logger, handler = logging.getLogger("intone"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.propagate = False  # libraries that intone calls set up the root logger
    if arguments is None and hasattr(signal, "SIGPIPE"):  # a closed pipe is no failed check
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        app(arguments, prog_name="intone")
    except (IntoneError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
