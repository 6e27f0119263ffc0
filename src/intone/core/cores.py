"""How many cores this process may use."""

import os
from pathlib import Path


def available_cores(root: Path = Path("/")) -> int:
    """The affinity mask's count, or the container's quota where that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_quotas(root)]))


def _quotas(root: Path) -> list[int]:
    """Whole cores allowed by this process's control groups and their ancestors, in either version."""
    mount = root / "sys/fs/cgroup"
    groups = [Path(line.split(":", 2)[-1].lstrip("/")) for line in _read(root / "proc/self/cgroup")]
    quotas = []
    for group in {Path(), *groups, *(parent for child in groups for parent in child.parents)}:
        old = mount / "cpu" / group
        words = _read(mount / group / "cpu.max") or [
            *_read(old / "cpu.cfs_quota_us"),
            *_read(old / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() for word in words):  # "max" and -1 mean no limit
            quotas.append(int(words[0]) // int(words[1]))
    return quotas


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
