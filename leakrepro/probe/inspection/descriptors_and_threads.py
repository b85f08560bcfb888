"""Lists a process's open descriptors and native threads by kind, never by path or address."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter

from ..counters import procfs


def open_descriptors() -> dict[int, str]:
    kinds = {}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            kinds[int(number)] = _kind(os.readlink(f"/proc/self/fd/{number}"))
    return kinds


def _kind(target: str) -> str:
    if target.startswith(("/dev/shm/", "/memfd:")):
        return "shared memory"
    if target.startswith("/"):
        return "device" if target.startswith("/dev/") else "file"
    return target.removeprefix("anon_inode:").partition(":")[0].strip("[]")


def native_threads(python_threads: set[int]) -> dict[str, int]:
    """How many threads of each name were started by something other than `threading`."""
    tasks = (task for task in os.listdir("/proc/self/task") if int(task) not in python_threads)
    names = (procfs.read(f"/proc/self/task/{task}/comm").decode(errors="replace") for task in tasks)
    return dict(Counter(re.sub(r"\d+", "*", name.strip()) for name in names))
