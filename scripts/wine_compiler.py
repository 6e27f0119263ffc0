"""The sitecustomize of wine.sh: calls of zig.exe go to the same compiler's build for Linux.

zig.exe locks files in a way that Wine 8 does not implement (NtLockFile), so it compiles nothing there.
"""

import _winapi
import os
import re
import subprocess
import time
from pathlib import Path

_run = subprocess.run
_SCRIPT = (
    'ZIG_GLOBAL_CACHE_DIR=zig ZIG_LOCAL_CACHE_DIR=zig "$@" 2>.errors; echo $? >.ended; mv .ended .status'
)


def _for_linux(path):
    drive = f"{os.environ['LINUX_DRIVES']}/{path[1].lower()}:"
    return drive + path[0][2:].replace("\\", "/")


def run(command, **options):
    if isinstance(command, str) or Path(command[0]).name != "zig.exe":
        return _run(command, **options)
    assert Path(command[0]).is_file()
    folder = Path(options["cwd"])
    words = [re.sub(r"([CZ]):\\.*", _for_linux, str(word)) for word in command[1:]]
    line = subprocess.list2cmdline(["sh", "-c", _SCRIPT, "sh", os.environ["LINUX_ZIG"], *words])
    # Wine starts a Linux program, but gives no handle to wait on.
    _winapi.CreateProcess(
        r"Z:\bin\sh", line, None, None, False, 0, None, str(folder), subprocess.STARTUPINFO()
    )
    while not (folder / ".status").exists():
        time.sleep(0.05)
    status, errors = ((folder / name).read_text("utf-8") for name in (".status", ".errors"))
    for name in (".status", ".errors"):
        (folder / name).unlink()
    return subprocess.CompletedProcess(command, int(status), "", errors)


subprocess.run = run
