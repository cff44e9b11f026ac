"""The memory and the processors that this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")
# The mount, limit, usage and reclaimable page cache, in version 2 of control groups and in 1.
_CONTROLLERS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": (
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
}


def cpu_count() -> int:
    """The number of processors that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """The bytes that are left under the machine's, the process's and the container's limits."""
    linux = [*_left_to_process(), *_left_to_container()] if psutil.LINUX else []
    return max(0, min([psutil.virtual_memory().available, *linux]))


def _left_to_process() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken


def _left_to_container() -> Iterator[int]:
    """What is left in the process's control group, and in each group above it."""
    membership = _ROOT / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _CONTROLLERS:
            continue
        mount, limit, usage, cache = _CONTROLLERS[controller]
        own = Path(group.lstrip("/"))
        for folder in (_ROOT / mount / part for part in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # not mounted, or the limit is "max"
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield left + int(counts.get(cache, 0))
