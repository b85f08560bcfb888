"""What inspection keeps across a fork, as the imported frameworks are kept."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterable

from ..counters import procfs
from ..heap.payload import Reader
from .copy_on_write_alarm import CopyOnWriteAlarm
from .windows import Window


class Extensions:
    def __init__(self) -> None:
        # Added by the adapters.
        self.readers: list[Callable[[], Iterable[Reader]]] = []
        self.windows: list[Callable[[], Window]] = []
        # Shared with forked workers.
        self.copy_alarm = CopyOnWriteAlarm()
        self._first_worker = memoryview(mmap.mmap(-1, 8)).cast("q")

    def admits_worker(self) -> bool:
        """Once an inspected worker has been replaced, its successors would only repeat it."""
        self._first_worker[0] = self._first_worker[0] or os.getpid()
        return procfs.is_running(self._first_worker[0])
