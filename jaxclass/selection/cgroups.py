"""The limits that a container, or a batch scheduler, sets through Linux's control groups, v1 or v2."""

import math
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def free_memory() -> float:
    """The bytes that this process may still take, or infinity."""
    free = math.inf
    for group in _groups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        usage = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes")
        if limit and usage and limit != ["max"]:
            free = min(free, int(limit[0]) - int(usage[0]) + _cached_bytes(group))
    return max(free, 0)


def cpu_quota() -> float:
    """How many cores' worth of time this process may use, or infinity."""
    cores = math.inf
    for group in _groups("cpu"):
        setting = _words(group / "cpu.max")
        setting = setting or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(setting) == 2 and setting[0] not in ("max", "-1"):
            quota, period = map(int, setting)
            cores = min(cores, quota / period)
    return cores


def _groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, whose limits hold for it too."""
    folders = []
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        if not controllers:  # v2 has one tree for all controllers.
            folders += [_MOUNT / each for each in (group, *group.parents)]
        elif controller in controllers.split(","):
            folders += [_MOUNT / controller / each for each in (group, *group.parents)]
    return folders


def _cached_bytes(group: Path) -> int:
    """Pages of files count as used, but the kernel drops them before it kills a process."""
    words = _words(group / "memory.stat")
    counts = dict(zip(words[::2], words[1::2], strict=True))
    # In v1, only the totals cover the groups below this one.
    return sum(
        int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file")
    )


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    """Empty if there is no such file: each version has its own, and a container shows only some groups."""
    try:
        return file.read_text()
    except OSError:
        return ""
