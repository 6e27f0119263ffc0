import os
import signal
import subprocess
import sys
import time

import pytest

from intone import IntoneError
from intone.runtime.cache import build_library

from support.programs import as_model
from support.random_programs import random_program

SOURCE = {"answer.c": "int answer(void) { return 42; }"}
SCRIPT = """
import sys, intone
from intone.analysis.random_inputs import random_codes
model = intone.load(sys.argv[1])
print(intone.Session(model).run_integer(next(random_codes(model, 1))))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INTONE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def start(tmp_path, cache):
    as_model(random_program(3)).save(tmp_path / "m.intone")
    command = [sys.executable, "-c", SCRIPT, tmp_path / "m.intone"]
    return lambda: subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)


def test_a_library_is_compiled_once(cache, monkeypatch):
    first = build_library(SOURCE, "baseline")
    assert build_library({"answer.c": "int answer(void) { return 7; }"}, "baseline") != first
    monkeypatch.setattr("intone.runtime.cache.run_compiler", pytest.fail)
    assert build_library(SOURCE, "baseline") == first


def test_a_damaged_library_is_rebuilt(cache):
    path = build_library(SOURCE, "baseline")
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[:100])
    assert build_library(SOURCE, "baseline").stat().st_size == size


def test_processes_may_race(start):
    processes = [start() for _ in range(4)]
    outputs = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 4
    assert len(outputs) == 1


@pytest.mark.linux
@pytest.mark.linux
def test_a_killed_build_does_no_harm(start, cache):
    victim = start()
    while victim.poll() is None and not list(cache.glob("building-*/*.c")):
        time.sleep(0.005)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    (left,) = cache.glob("building-*")
    os.utime(left, (0, 0))
    survivor = start()
    assert b"y0" in survivor.communicate()[0]
    assert not left.exists()


def test_an_unusable_cache_says_what_to_do(cache):
    cache.write_text("a file")
    with pytest.raises(IntoneError, match="Set INTONE_CACHE"):
        build_library(SOURCE, "baseline")
