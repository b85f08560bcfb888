"""Flags in shared memory, through which a rank and its forked workers coordinate inspection."""

from __future__ import annotations

import mmap
import os

from ..counters import procfs

_LEAST_COPIED_BYTES = 8 * 1024**2
_FIRST_CHECK = 8


class WorkerFlags:
    """Made in the rank, before it forks."""

    def __init__(self) -> None:
        self._copying = mmap.mmap(-1, 1)
        self._first_worker = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._next_check = _FIRST_CHECK
        self._shared_at_first: int | None = None

    def may_inspect_worker(self) -> bool:
        """False once the first inspected worker has ended: its successors would only repeat it."""
        self._first_worker[0] = self._first_worker[0] or os.getpid()
        return procfs.is_running(self._first_worker[0])

    @property
    def is_copying_pages(self) -> bool:
        """Whether a worker is copying the rank's pages, by touching the objects that it inherited.

        The rank then lists its largest groups of objects. A copy of the worker could do that too,
        but it would share the worker's pages, and so hide the growth that is being measured.
        """
        return bool(self._copying[0])

    def check_for_copying(self, batches: int) -> None:
        """Sets `is_copying_pages` if this worker shares much less than it did at first."""
        if batches < self._next_check or self.is_copying_pages:
            return
        self._next_check = 2 * batches  # the kernel walks every page to answer
        shared = procfs.sharing(os.getpid()).get("shared_dirty", 0)
        if self._shared_at_first is None:
            self._shared_at_first = shared
        elif self._shared_at_first - shared >= _LEAST_COPIED_BYTES:
            self._copying[0] = 1
