"""Measures the files that a process made in /dev/shm. They take memory even when none maps them."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..hooking.fault_isolation import ignoring

FOLDER = "/dev/shm/"


class SharedFiles:
    """A gauge of the size of those that still exist, whoever is to remove them."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._has_made_any = False

    def made(self, path: str) -> None:
        self._has_made_any = True
        self._paths.add(path)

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
        self._paths, self._has_made_any = set(), False

    def read(self) -> dict[str, int]:
        total = 0
        for path in list(self._paths):
            self._paths.discard(path)
            with ignoring(OSError):
                total += os.stat(path).st_size
                self._paths.add(path)
        return {"shm_files": total} if self._has_made_any else {}
