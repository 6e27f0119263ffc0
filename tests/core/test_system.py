import ctypes
import os
import sys
import time

import pytest

from intone import IntoneError
from intone.core import system
from intone.core.files import replacing, staging
from intone.core.system import available_cores

ON_WINDOWS = sys.platform == "win32"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "400000 100000"}, 4),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"sys/fs/cgroup/cpu.max": "6400000 100000"}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "300000 100000"}, 3),
        (
            {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
@pytest.mark.linux
def test_cores_follow_the_quota_and_the_affinity(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == expected


def test_c_can_yield_and_read_a_clock_that_keeps_time():
    ctypes.CFUNCTYPE(ctypes.c_int)(system.yield_address())()
    clock, words = system.clock(), (ctypes.c_int64 * 2)()

    def seconds():
        if ON_WINDOWS:
            ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(clock.address)(words)
            return words[0] / clock.ticks_per_second
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(clock.address)(clock.id, words)
        return (words[0] * 10**9 + words[1]) / clock.ticks_per_second

    before, start = time.perf_counter(), seconds()
    time.sleep(0.05)
    assert 0.03 < seconds() - start < 1.1 * (time.perf_counter() - before)


def test_a_file_in_use_is_replaced_or_else_nothing_is(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(b"old")

    def write():
        with staging(tmp_path, lambda _: None) as stage:
            for name in "ab":
                (stage / name).write_bytes(b"new")

    with (tmp_path / "b").open("rb") as file:
        pages = system.mapped(file)
    with pages:
        if ON_WINDOWS:
            with pytest.raises(IntoneError, match="b is read-only, or a program has it open"):
                write()
            assert (tmp_path / "a").read_bytes() == b"old"
        else:
            write()
        assert pages[:] == b"old"
    write()
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a": b"new", "b": b"new"}


@pytest.mark.parametrize("name", ["aux.intone", "COM1", "Con.a.b", "a:b", "what?"])
def test_names_that_windows_keeps_are_refused_there(name, tmp_path):
    path = f"{tmp_path}{os.sep}{name}"
    if ON_WINDOWS:
        with pytest.raises(IntoneError, match="allows no file of that name"), replacing(path):
            pass
    else:
        with replacing(path):
            pass
    assert [file.name for file in tmp_path.iterdir()] == ([] if ON_WINDOWS else [name])


def test_the_null_device_takes_an_output():
    with replacing(os.devnull) as file:
        assert file.write(b"gone") == 4


def test_wildcards_are_expanded_only_where_no_shell_does_it(tmp_path, monkeypatch):
    (folder := tmp_path / "[x]").mkdir()
    for name in ("a.jpg", "B.jpg", "c.png"):
        (folder / name).touch()
    given = [folder / "*.jpg", folder / "*.gif", folder / "c.png"]
    monkeypatch.setattr(sys, "platform", "linux")
    assert system.expanded(given) == given
    monkeypatch.setattr(sys, "platform", "win32")
    assert [path.name for path in system.expanded(given)] == ["B.jpg", "a.jpg", "*.gif", "c.png"]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("linux", ["/a/b:0", "a,b", "'a b'"]), ("win32", ["/a/b:0", '"a,b"', '"a b"'])],
)
def test_advice_is_quoted_for_the_shell_at_hand(platform, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert list(map(system.quoted, ["/a/b:0", "a,b", "a b"])) == expected
