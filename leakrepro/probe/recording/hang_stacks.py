"""Writes a heartbeat for --hang-timeout, and dumps the process's stacks on request."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
from time import monotonic

from ..settings import SCRATCH_FOLDER, Settings
from .journal import Journal

# It is ignored unless handled, so it cannot harm a process that has lost the handler.
STACK_SIGNAL = signal.SIGURG
_SECONDS_BETWEEN_BEATS = 0.25


def request_path(folder: str, node: str) -> str:
    """The file that the supervisor replaces to ask for stacks."""
    return os.path.join(folder, SCRATCH_FOLDER, f"{node}.request")


def answer_path(folder: str, journal_path: str) -> str:
    return os.path.join(folder, SCRATCH_FOLDER, f"{os.path.basename(journal_path)}.stacks")


def signalled_path(folder: str, node: str) -> str:
    """Where a process whose GIL is never released appends its stacks, at STACK_SIGNAL."""
    return os.path.join(folder, SCRATCH_FOLDER, f"{node}.signalled")


class Heartbeat:
    """One process's side of hang detection."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.folder
        self._request = request_path(settings.folder, settings.node)
        self._answered = self._request_time()
        self._progress: tuple[int, ...] = ()
        self._due = 0.0
        path = signalled_path(settings.folder, settings.own_node())
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        faulthandler.register(STACK_SIGNAL, descriptor, all_threads=True, chain=True)

    def idle(self, journal: Journal, progress: tuple[int, ...]) -> None:
        """Records any progress, and answers a request for stacks. Runs in the background.

        Samples cannot show progress, since inspection pauses them.
        """
        if monotonic() < self._due:
            return
        self._due = monotonic() + _SECONDS_BETWEEN_BEATS
        if progress != self._progress:
            self._progress = progress
            journal.event("beat", progress=progress)
        asked = self._request_time()
        if asked not in (None, self._answered):
            self._answered = asked
            path = answer_path(self._folder, journal.path)
            with open(path + ".tmp", "wb") as answer:
                faulthandler.dump_traceback(answer, all_threads=True)
            os.replace(path + ".tmp", path)

    def _request_time(self) -> int | None:
        with contextlib.suppress(OSError):
            return os.stat(self._request).st_mtime_ns
        return None
