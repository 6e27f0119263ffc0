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
    'ZIG_GLOBAL_CACHE_DIR=zig ZIG_LOCAL_CACHE_DIR=zig "$@" 2>$0.errors; '
    "echo $? >$0.ended; mv $0.ended $0.status"
)


def _for_linux(path):
    drive = f"{os.environ['LINUX_DRIVES']}/{path[1].lower()}:"
    return drive + path[0][2:].replace("\\", "/")


def run(command, **options):
    if isinstance(command, str) or Path(command[0]).name != "zig.exe":
        return _run(command, **options)
    assert Path(command[0]).is_file()
    folder, call = Path(options["cwd"]), f".{os.urandom(4).hex()}"
    words = [re.sub(r"([CZ]):\\.*", _for_linux, str(word)) for word in command[1:]]
    line = subprocess.list2cmdline(["sh", "-c", _SCRIPT, call, os.environ["LINUX_ZIG"], *words])
    # Wine starts a Linux program, but gives no handle to wait on.
    _winapi.CreateProcess(
        r"Z:\bin\sh", line, None, None, False, 0, None, str(folder), subprocess.STARTUPINFO()
    )
    files = [folder / f"{call}.{name}" for name in ("status", "errors")]
    while not files[0].exists():
        time.sleep(0.05)
    status, errors = (file.read_text("utf-8") for file in files)
    for file in files:
        file.unlink()
    return subprocess.CompletedProcess(command, int(status), "", errors)


subprocess.run = run
