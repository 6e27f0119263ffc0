"""The command line: arguments in, text out.

Help and errors of usage must come at once, so no module that defines a command imports NumPy or the rest of
intone at its top.
"""

import sys
from collections.abc import Sequence

from intone.core.progress import status

_INTERRUPTED = 130  # as shells report SIGINT


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with status.enabled("--json" not in (sys.argv if arguments is None else arguments)):
            status.show("Starting")
            from intone.cli.entry import enter

            enter(arguments)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
