"""Lets a forked worker tell its rank that it is copying the rank's pages.

The rank then lists its largest groups of objects. A copy of the worker could do that too, but it
would share the worker's pages, and so hide the very growth that is being measured.
"""

from __future__ import annotations

import mmap
import os

from ..counters import procfs

_LEAST_COPIED_BYTES = 8 * 1024**2
_FIRST_CHECK = 8


class CopyOnWriteAlarm:
    def __init__(self) -> None:
        self._flag = mmap.mmap(-1, 1)
        self._next_check = _FIRST_CHECK
        self._shared_at_first: int | None = None

    @property
    def is_raised(self) -> bool:
        return bool(self._flag[0])

    def check_in_worker(self, batches: int) -> None:
        if batches < self._next_check or self.is_raised:
            return
        self._next_check = 2 * batches  # the kernel walks every page to answer
        shared = procfs.sharing(os.getpid()).get("shared_dirty", 0)
        if self._shared_at_first is None:
            self._shared_at_first = shared
        elif self._shared_at_first - shared >= _LEAST_COPIED_BYTES:
            self._flag[0] = 1
