"""Measures the files that a process made in /dev/shm. They take memory even when none maps them."""

from __future__ import annotations

import functools
import os
from itertools import islice
from typing import Any

from ..hooking.fault_isolation import ignoring

FOLDER = "/dev/shm/"
# A job may stage a whole data set there.
_FILES_A_READING = 128


class SharedFiles:
    """A gauge of the size of those that still exist, whoever is to remove them."""

    def __init__(self) -> None:
        # The file that was looked at last is last.
        self._sizes: dict[str, int] = {}
        self._new: set[str] = set()
        self._total = 0
        self._has_made_any = False

    def made(self, path: str) -> None:
        self._has_made_any = True
        self._new.add(path)

    def watch_shm_open(self, module: Any) -> None:
        """Wraps the function behind `multiprocessing.shared_memory`, which has no audit event."""
        shm_open = module._posixshmem.shm_open

        @functools.wraps(shm_open)
        def open_and_note(path: str, flags: int, *args: Any, **kwargs: Any) -> Any:
            descriptor = shm_open(path, flags, *args, **kwargs)
            if flags & os.O_CREAT:
                self.made(FOLDER + path.lstrip("/"))
            return descriptor

        module._posixshmem.shm_open = open_and_note

    def forget(self) -> None:
        self._sizes, self._new, self._total, self._has_made_any = {}, set(), 0, False

    def read(self) -> dict[str, int]:
        """Looks at the new files, the newest of the rest, and those that have waited longest."""
        sizes, paths = self._sizes, []
        with ignoring(RuntimeError):  # another thread is reading too
            paths = [*islice(reversed(sizes), _FILES_A_READING), *islice(sizes, _FILES_A_READING)]
        new, self._new = self._new, set()
        for path in dict.fromkeys([*paths, *list(new)]):
            self._total -= sizes.pop(path, 0)
            with ignoring(OSError):
                sizes[path] = size = os.stat(path).st_size
                self._total += size
        return {"shm_files": self._total} if self._has_made_any else {}
