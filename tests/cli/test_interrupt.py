import subprocess
import sys

CTRL_C_WHILE_NUMPY_LOADS = """
import signal, sys
sys.addaudithook(lambda event, own: event == "import" and own[0] == "numpy" and signal.raise_signal(2))
signal.signal(2, signal.default_int_handler)
from intone.cli import main
main()
"""


def test_ctrl_c_during_the_imports_prints_no_traceback():
    ended = subprocess.run([sys.executable, "-c", CTRL_C_WHILE_NUMPY_LOADS], capture_output=True)
    assert (ended.returncode, ended.stderr) == (130, b"")
