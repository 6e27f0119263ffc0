"""The command line: arguments in, text out."""

import sys
from collections.abc import Sequence

_INTERRUPTED = 130  # as shells report SIGINT


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        from intone.cli.entry import enter

        enter(arguments)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
