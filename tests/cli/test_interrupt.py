import subprocess
import sys

import pytest

CTRL_C_WHILE_IT_LOADS = """
import signal, sys
sys.addaudithook(lambda event, own: event == "import" and own[0] == sys.argv[1] and signal.raise_signal(2))
signal.signal(2, signal.default_int_handler)
from intone.cli import main
main(["demo"])
"""


@pytest.mark.parametrize("library", ["typer", "numpy"])
def test_ctrl_c_during_the_imports_prints_no_traceback(library):
    ended = subprocess.run([sys.executable, "-c", CTRL_C_WHILE_IT_LOADS, library], capture_output=True)
    assert (ended.returncode, ended.stderr) == (130, b"")
