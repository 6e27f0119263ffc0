"""Makes `import intone` give the sources in intone_runtime/.

Python takes a package before a module of the same name, so the whole of intone hides this file. The two
distributions share no file, and either can be installed or removed without harm to the other.
"""

import importlib.util
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location("intone", Path(__file__).parent / "intone_runtime/__init__.py")
sys.modules["intone"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["intone"])

if __name__ == "__main__":
    print(f"error: {sys.modules['intone.errors'].not_installed('the command line')}", file=sys.stderr)
    sys.exit(2)
