"""What depends on the operating system. It imports only the standard library.

`chat_sandbox.py` loads this file by its path, so that its process starts without the rest of intone.
"""

import contextlib
import ctypes
import errno
import functools
import glob
import io
import itertools
import mmap
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

T = TypeVar("T")


class System(NamedTuple):
    """A system and a processor that libraries are built for."""

    family: str  # linux, windows or macos
    processor: str  # x86_64 or aarch64

    @property
    def name(self) -> str:
        return f"{self.family}-{self.processor}"

    @property
    def triple(self) -> str:
        rest = {"windows": "-gnu", "macos": ".11.0"}.get(self.family, "-none")
        return f"{self.processor}-{self.family}{rest}"

    @property
    def suffix(self) -> str:
        return {"windows": ".dll", "macos": ".dylib"}.get(self.family, ".so")

    @property
    def link_flags(self) -> tuple[str, ...]:
        """For a library that wants only memcpy and its like. It gets those as it loads, or from `sources`."""
        # Each keeps the place of the build out of the library.
        more = {"windows": ["-s"], "macos": ["-Wl,-install_name,@rpath/intone.dylib"]}
        return ("-target", self.triple, "-shared", "-fPIC", "-nostdlib", *more.get(self.family, []))

    @property
    def export(self) -> str:
        """What marks a C function that the library's users may call."""
        return "__declspec(dllexport)" if self.family == "windows" else ""

    @property
    def sources(self) -> dict[str, str]:
        """C files, by name, to link into every library."""
        if self.family != "windows":
            return {}
        return {"windows.c": Path(__file__).with_name("windows.c").read_text("utf-8")}


SYSTEMS = {
    system.name: system
    for family in ("linux", "windows", "macos")
    for system in (System(family, "x86_64"), System(family, "aarch64"))
}


def this_system() -> System:
    """That of this Python, which may be one for x86-64 on an Arm machine. It need not be in `SYSTEMS`."""
    if sys.platform == "win32":
        processor = "arm64" if "(ARM64)" in sys.version else "amd64" if sys.maxsize >> 32 else "x86"
    else:
        processor = os.uname().machine
    family = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
    return System(family, {"amd64": "x86_64", "arm64": "aarch64"}.get(processor, processor))


def executable(name: str) -> str:
    return f"{name}.exe" if sys.platform == "win32" else name


@functools.cache
def _library() -> Any:
    """The system's own functions."""
    if sys.platform == "win32":
        return ctypes.WinDLL("kernel32", use_last_error=True)
    return ctypes.CDLL(None)


def _address(name: str) -> int:
    return ctypes.cast(getattr(_library(), name), ctypes.c_void_p).value or 0


def yield_address() -> int:
    """Of an `int (void)` that lets another thread run."""
    return _address("SwitchToThread" if sys.platform == "win32" else "sched_yield")


class Clock(NamedTuple):
    """A monotonic clock for C, which calls it in one of two ways.

    On Windows: `int (int64_t *ticks)`. Elsewhere: `int (int id, int64_t time[2])`, and the ticks are
    `time[0] * 1000000000 + time[1]`.
    """

    address: int
    id: int
    ticks_per_second: int


def clock() -> Clock:
    if sys.platform == "win32":
        frequency = ctypes.c_int64()
        _library().QueryPerformanceFrequency(ctypes.byref(frequency))
        return Clock(_address("QueryPerformanceCounter"), 0, frequency.value)
    # The plain one of macOS counts whole microseconds.
    which = time.CLOCK_MONOTONIC_RAW if sys.platform == "darwin" else time.CLOCK_MONOTONIC
    return Clock(_address("clock_gettime"), which, 10**9)


def anonymous_pages(size: int) -> mmap.mmap:
    """Zeros that take memory only once they are used, and that a forked process does not share."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def prefer_large_pages(pages: mmap.mmap, start: int, size: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, start, size)


def mapped(file: BinaryIO) -> mmap.mmap:
    """A whole file that is not empty, read-only, in pages that processes share. It outlives `file`.

    Windows lets nobody replace or delete a file while it is mapped.
    """
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def forget_pages(pages: mmap.mmap) -> None:
    """Of a mapped file. They count for this process again only once it uses them."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_DONTNEED)


_loads = itertools.count(1)


def load_from_memory(library: bytes, load: Callable[[str], T]) -> T:
    """`load` takes the path of a file with these bytes, which nobody else can change."""
    if sys.platform == "linux":  # needs no folder that is writable, and from which programs may run
        with (
            contextlib.suppress(OSError, AttributeError),
            os.fdopen(os.memfd_create("intone"), "wb") as memory,
        ):
            memory.write(library)
            memory.flush()
            # The loader takes a path that it has seen for the same library, so each is spelled anew.
            spelling = "".join("./" if digit == "1" else "/" for digit in f"{next(_loads):b}")
            return load(f"/proc/self/fd/{spelling}{memory.fileno()}")
    import tempfile  # slow to import, and a process that runs a bundle on Linux never needs it

    if sys.platform == "win32":  # a loaded file cannot be deleted, so later processes clear it away
        for left in Path(tempfile.gettempdir()).glob("intone-library-*/*.dll"):
            with contextlib.suppress(OSError):
                if time.time() - left.stat().st_mtime > 60:
                    left.unlink()
                    left.parent.rmdir()
    with tempfile.TemporaryDirectory(prefix="intone-library-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, f"{Path(folder).name}{this_system().suffix}")
        path.write_bytes(library)
        return load(str(path))


@functools.cache
def processor_features() -> frozenset[str]:
    """The instruction sets that the processor has and the system allows."""
    if this_system().processor == "aarch64":
        return frozenset({"asimd", *(name for name in _ARM_FEATURES if _arm_has(name))})
    # NumPy has asked the processor itself, with CPUID and XGETBV, but not about AVX-VNNI.
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    found = {name.lower() for name, present in __cpu_features__.items() if present}
    return frozenset(found | {"avxvnni"} if "avx2" in found and _result_of(_CPUID_7_1) & 1 << 4 else found)


# As Windows numbers each; its entry and its bit in Linux's auxiliary vector; and its name on macOS.
_ARM_FEATURES = {"asimddp": (43, 16, 20, b"FEAT_DotProd"), "i8mm": (66, 26, 13, b"FEAT_I8MM")}


def _arm_has(feature: str) -> bool:
    """Only the system can tell, and NumPy does not ask every one."""
    number, entry, bit, name = _ARM_FEATURES[feature]
    if sys.platform == "win32":
        return bool(_library().IsProcessorFeaturePresent(number))
    if sys.platform == "linux":
        return bool(_library().getauxval(ctypes.c_ulong(entry)) >> bit & 1)
    answer, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    places = ctypes.byref(answer), ctypes.byref(size), None, ctypes.c_size_t()
    return not _library().sysctlbyname(b"hw.optional.arm." + name, *places) and bool(answer.value)


# push rbx; mov eax, 7; mov ecx, 1; cpuid; pop rbx; ret. A small install has no compiler to make it.
_CPUID_7_1 = bytes.fromhex("53 b807000000 b901000000 0fa2 5b c3")
_MEM_COMMIT, _MEM_RELEASE, _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x1000, 0x8000, 0x04, 0x20


def _result_of(code: bytes) -> int:
    """Of an `unsigned (void)` in machine code; or 0 where the system lets none run from memory."""
    system, size, function = _library(), ctypes.c_size_t(mmap.PAGESIZE), ctypes.CFUNCTYPE(ctypes.c_uint32)
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":  # there a mapping can never become code
            system.VirtualAlloc.restype = ctypes.c_void_p
            page = ctypes.c_void_p(system.VirtualAlloc(None, size, _MEM_COMMIT, _PAGE_READWRITE))
            stack.callback(system.VirtualFree, page, ctypes.c_size_t(), _MEM_RELEASE)
            ctypes.memmove(page, code, len(code))
            may_run = system.VirtualProtect(page, size, _PAGE_EXECUTE_READ, ctypes.byref(ctypes.c_ulong()))
        else:
            (pages := stack.enter_context(anonymous_pages(mmap.PAGESIZE))).write(code)
            page = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
            may_run = not system.mprotect(page, size, mmap.PROT_READ | mmap.PROT_EXEC)
        return int(function(page.value or 0)()) if may_run else 0


def available_cores(root: Path = Path("/")) -> int:
    """The affinity mask's count, or the container's quota where that is less."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = min([len(os.sched_getaffinity(0)), *_quotas(root)])
    elif sys.platform == "win32":
        allowed, present = ctypes.c_size_t(), ctypes.c_size_t()
        _library().GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(allowed), ctypes.byref(present))
        if allowed.value != present.value:  # else there may be more cores than a mask has bits
            cores = allowed.value.bit_count()
    return max(1, cores)


def _quotas(root: Path) -> list[int]:
    """Whole cores allowed by this process's control groups and their ancestors, in either version."""
    mount = root / "sys/fs/cgroup"
    groups = [Path(line.split(":", 2)[-1].lstrip("/")) for line in _words(root / "proc/self/cgroup")]
    quotas = []
    for group in {Path(), *groups, *(parent for child in groups for parent in child.parents)}:
        old = mount / "cpu" / group
        words = _words(mount / group / "cpu.max") or [
            *_words(old / "cpu.cfs_quota_us"),
            *_words(old / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() for word in words):  # "max" and -1 mean no limit
            quotas.append(int(words[0]) // int(words[1]))
    return quotas


def _words(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).split()
    except OSError:
        return []


_THIS_PROCESS = ctypes.c_void_p(-1)
_JOB_LIMITS, _LIMIT_TIME, _LIMIT_MEMORY = 9, 0x2, 0x100
OUT_OF_TIME = (-9, -24, 0xC0000044, 1816)  # statuses: SIGKILL, SIGXCPU, and Windows's two for a spent quota


def limit_this_process(seconds: int, most_bytes: int) -> None:
    """After so much processor time it ends, with a status of `OUT_OF_TIME`. More memory is refused.

    macOS may take no limit on memory, and Windows looks at the time only every few seconds.
    """
    if sys.platform == "win32":
        kernel = _library()
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint64 * 18)()  # a JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with time in 100 ns
        limits[0], limits[2], limits[14] = seconds * 10**7, _LIMIT_TIME | _LIMIT_MEMORY, most_bytes
        is_set = kernel.SetInformationJobObject(job, _JOB_LIMITS, limits, ctypes.sizeof(limits))
        if not (is_set and kernel.AssignProcessToJobObject(job, _THIS_PROCESS)):
            raise ctypes.WinError(ctypes.get_last_error())
    else:
        import resource

        for kind, most in (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, most_bytes):
            _, allowed = resource.getrlimit(kind)  # no process may raise it
            limit = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
            try:
                resource.setrlimit(kind, (limit, limit))
            except (ValueError, OSError):
                if sys.platform != "darwin" or kind != resource.RLIMIT_AS:
                    raise


_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\..*)?", re.I)
_HELD_SECONDS = (0.01, 0.05, 0.2, 0.7)  # virus scanners and indexers hold a new file for a moment


def is_device_name(name: str) -> bool:
    """Whether Windows takes a file of this name for a device, as it does aux.c."""
    return bool(_DEVICE.fullmatch(name))


def check_name(path: Path) -> None:
    """Raises OSError where Windows would write to a device, or to a hidden stream of another file."""
    if sys.platform == "win32" and (is_device_name(path.name) or re.search('[<>:"|?*]', path.name)):
        raise OSError(errno.EINVAL, "Windows allows no file of that name. Choose another")


def check_released(path: Path) -> None:
    """Raises OSError for a file that Windows would not let another replace."""
    if sys.platform != "win32" or not path.is_file():
        return
    for pause in _HELD_SECONDS:
        with contextlib.suppress(PermissionError):
            path.open("r+b").close()  # fails for a library that is loaded
            path.rename(path)  # and this for a file that is open or mapped
            return
        time.sleep(pause)
    raise OSError(
        errno.EACCES, f"{path.name} is read-only, or a program has it open. Close that, or write elsewhere"
    )


def replace(file: Path, place: Path) -> None:
    """`os.replace`, with patience on Windows."""
    for pause in _HELD_SECONDS if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            file.replace(place)
            return
        time.sleep(pause)
    file.replace(place)


def staging_folder(parent: Path) -> Path:
    """A new folder for files that will move into `parent`. Nobody else can enter it, except on Windows.

    There files would take those rights with them, and their owner's colleagues could not read them.
    """
    if sys.platform == "win32":
        (folder := parent / f".{os.urandom(6).hex()}.partial").mkdir()
        return folder.absolute()
    import tempfile

    return Path(tempfile.mkdtemp(".partial", ".", parent)).absolute()


def inherit_access(file: Path, earlier: os.stat_result) -> None:
    """Give it the owner and the rights of the file that it replaces. On Windows it has its folder's."""
    if sys.platform != "win32":
        mode = earlier.st_mode & 0o777
        if (file.stat().st_uid, file.stat().st_gid) != (earlier.st_uid, earlier.st_gid):
            try:
                os.chown(file, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
            except OSError:
                mode &= ~0o070  # those rights were another group's
        file.chmod(mode)


def quoted(word: str) -> str:
    """As one argument for the user's shell. Double quotes serve both cmd.exe and PowerShell."""
    if sys.platform == "win32":
        return word if re.fullmatch(r"[\w+=:./\\-]+", word) else '"{}"'.format(word.replace('"', '""'))
    return shlex.quote(word)


def expanded(paths: Iterable[Path]) -> list[Path]:
    """With * and ? replaced by what they match, where the shell leaves that to programs."""
    found = []
    for path in paths:
        is_pattern = sys.platform == "win32" and re.search("[*?]", str(path))  # no name there has either
        matches = glob.glob(str(path).replace("[", "[[]")) if is_pattern else []  # noqa: PTH207
        found += [Path(match) for match in sorted(matches)] or [path]
    return found


_CLOSED_PIPE = 141  # as shells report SIGPIPE


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EINVAL):
                os._exit(_CLOSED_PIPE)
            raise


def prepare_streams() -> None:
    """For a command: no character is an error, and a reader that leaves ends it in silence.

    On Windows a file or a pipe gets UTF-8 and bare line feeds, and so the bytes that it gets elsewhere.
    """
    if sys.platform == "win32":
        encoding = None if os.environ.get("PYTHONIOENCODING") else "utf-8"
        if sys.stdout and not sys.stdout.isatty():
            pipe = io.BufferedWriter(_Pipe(sys.stdout.fileno(), "w", closefd=False))
            sys.stdout = io.TextIOWrapper(pipe, encoding or sys.stdout.encoding, newline="\n")
        if isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty():
            sys.stderr.reconfigure(encoding=encoding, errors="backslashreplace")
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
