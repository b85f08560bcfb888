"""Keeps from the program the warnings that only the probe's presence causes.

The list of filters is changed in place: the `warnings` functions would make the program's
show-once warnings appear again.
"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any

from ..counters import procfs

_FORK_WARNING = "is multi-threaded, use of fork"


class _Filter:
    """Ignores the warnings whose text passes a test."""

    def __init__(self, match: Callable[[str], bool]) -> None:
        self.match = match
        self._entry = ("ignore", self, Warning, None, 0)
        self._filters: Any = []

    def add(self) -> None:
        self.remove()
        # From 3.14, each context may have filters of its own.
        self._filters = getattr(warnings, "_get_filters", lambda: warnings.filters)()
        self._filters.insert(0, self._entry)

    def remove(self) -> None:
        if self._entry in self._filters:
            self._filters.remove(self._entry)


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """Hides the warnings that this thread raises inside the block."""
    thread = get_ident()
    ours = _Filter(lambda _: get_ident() == thread)
    ours.add()
    try:
        yield
    finally:
        ours.remove()


def hide_thread_from_fork() -> None:
    """Hides Python 3.12's warning about forking with threads, if the probe's is the only one."""

    def is_for_the_probes_thread(text: str) -> bool:
        if _FORK_WARNING not in text or procfs.status().get("threads") != 2:
            return False
        ours.remove()  # only at a match, as the interpreter is going through the list
        return True

    ours = _Filter(is_for_the_probes_thread)
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=ours.add, after_in_child=ours.remove)
