"""Makes `import intone` give the sources in intone_runtime/.

Python takes a package before a module of the same name, so the whole of intone hides this file. The two
distributions share no file, and either can be installed or removed without harm to the other.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    from intone.errors import WHOLE

    print(f"error: the command line needs {WHOLE}", file=sys.stderr)
    sys.exit(2)

__path__ = [str(Path(__file__).with_name("intone_runtime"))]
_start = Path(__path__[0], "__init__.py")
exec(compile(_start.read_bytes(), _start, "exec"))
