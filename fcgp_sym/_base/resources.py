"""The memory and the processors that this process may use."""

import math
import os
from collections.abc import Iterator

import psutil

MEMORY_LIMIT = "FCGP_MEMORY_GB"


def cpu_count() -> int:
    """The number of processors that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> float:
    """The bytes that one job may take: what the variable ``FCGP_MEMORY_GB`` says, if it is set.

    Otherwise it is what the machine has available, which includes cache that can be reclaimed,
    within the process's own limits. A container's limit is not read.
    """
    if setting := os.environ.get(MEMORY_LIMIT):
        try:
            gigabytes = float(setting)
        except ValueError:
            gigabytes = math.nan
        if not gigabytes > 0:
            raise ValueError(f"{MEMORY_LIMIT} must be a positive number, not {setting!r}.")
        return 1e9 * gigabytes
    own = _left_to_process() if psutil.LINUX else ()
    return max(0, min([psutil.virtual_memory().available, *own]))


def _left_to_process() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken
