"""The figures of docs/serving.md, on Linux: python scripts/measure_serving.py MODEL.bundle INPUT.npy"""

import contextlib
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

STARTS = 15
BARE, NUMPY = "", "import numpy"
SERVE = "import intone, numpy, sys; (s := intone.Session(sys.argv[1], 2)).run(numpy.load(sys.argv[2]))"


@contextlib.contextmanager
def started(code: str) -> Iterator[int]:
    """A Python that has run the code, and waits."""
    command = [sys.executable, "-c", f"{code}\nprint(flush=True); input()", *sys.argv[1:]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        yield process.pid
        process.communicate(b"\n")


def seconds(code: str) -> float:
    start = time.perf_counter()
    with started(code):
        return time.perf_counter() - start


def mebibytes(code: str, count: int) -> float:
    """The proportional set size of so many processes together."""
    with contextlib.ExitStack() as stack:
        pids = [stack.enter_context(started(code)) for _ in range(count)]
        texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(int(re.findall(r"^Pss: +(\d+)", text, re.M)[0]) for text in texts) / 1024


if __name__ == "__main__":
    for name, code in (("Python", BARE), ("with NumPy", NUMPY), ("first result", SERVE)):
        times = sorted(seconds(code) for _ in range(STARTS))
        print(
            f"{name}: {statistics.median(times):.3f} s ({times[0]:.3f} to {times[-1]:.3f}); "
            f"one process {mebibytes(code, 1):.1f} MiB, four {mebibytes(code, 4):.1f} MiB"
        )
