"""Write src/intone/runtime/declarations.py: the runtime's C headers, parsed ahead of time for cffi."""

import contextlib
import io
from pathlib import Path

import cffi

SOURCE = Path(__file__).parents[1] / "src/intone"
MODULE = SOURCE / "runtime/declarations.py"
HEAD = '''"""interface.h and host.h as cffi's backend takes them. scripts/declarations.py writes this file.

Parsing them at each start would take longer than running a large model.
"""

# ruff: noqa
# fmt: off
from typing import Any

'''


def module() -> str:
    parser, text = cffi.FFI(), io.StringIO()
    parser.cdef(
        "".join((SOURCE / name).read_text("utf-8") for name in ("codegen/interface.h", "runtime/host.h"))
    )
    parser.cdef("intone_network intone_run; intone_measure intone_measure_arena;")
    parser.set_source("declarations", None)
    with contextlib.redirect_stdout(None):
        parser.emit_python_code(text)
    return HEAD + text.getvalue().split("\n", 1)[1].replace("ffi = ", "ffi: Any = ", 1)


if __name__ == "__main__":
    MODULE.write_text(module(), "utf-8", newline="\n")
