"""Records how a process ends, so that a crash can be told from a noisy teardown."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import traceback
from collections.abc import Callable
from time import monotonic
from types import TracebackType
from typing import Any

from .journal import Journal
from .recorder import Recorder
from .safety import guarded
from .user_code import PROBE_HOME

MAX_TRACEBACK_CHARACTERS = 16_000


class Endings:
    """Watches a rank for an uncaught exception and for the end of its script."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._pid = os.getpid()
        self._crashed = False

    def install(self) -> None:
        previous = sys.excepthook

        def on_uncaught(
            kind: type[BaseException], error: BaseException, trace: TracebackType | None
        ) -> None:
            self._record_exception(error)
            previous(kind, error, trace)

        sys.excepthook = on_uncaught
        atexit.register(self._record_end)

    @guarded("recording the teardown")
    def teardown_began(self) -> None:
        # A `finally` block also tears down on the way to a crash.
        if sys.exc_info()[0] is None:
            self._write("teardown")

    @guarded("recording the exception")
    def _record_exception(self, error: BaseException) -> None:
        self._crashed = True
        summary = traceback.TracebackException.from_exception(error)
        summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(PROBE_HOME)]
        text = "".join(summary.format())[-MAX_TRACEBACK_CHARACTERS:]
        lines = "".join(summary.format_exception_only()).splitlines()
        headline = next((line for line in lines if not line.startswith(" ")), "")
        self._write("exception", message=headline[:500], traceback=text)

    @guarded("recording the end")
    def _record_end(self) -> None:
        # The program may have replaced sys.excepthook, but the interpreter still leaves this.
        error = getattr(sys, "last_value", None)
        if error is not None and not self._crashed:
            self._record_exception(error)
        self._write("end")

    def _write(self, kind: str, **fields: object) -> None:
        if os.getpid() == self._pid:
            recorder = self._recorder
            recorder.journal.event(kind, time=monotonic(), step=recorder.steps, **fields)


def record_exit_statuses(journal: Journal) -> None:
    """In a launcher: only a rank's parent learns its exit status."""
    import subprocess

    seen: set[int] = set()

    @guarded("recording an exit status")
    def record(child: subprocess.Popen[bytes]) -> None:
        if child.returncode is not None and child.pid not in seen:
            seen.add(child.pid)
            journal.event("exit", pid=child.pid, code=child.returncode, time=monotonic())

    def recording(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(child: subprocess.Popen[bytes], *args: Any, **kwargs: Any) -> Any:
            result = method(child, *args, **kwargs)
            record(child)
            return result

        return call

    for name in ("poll", "wait"):
        setattr(subprocess.Popen, name, recording(getattr(subprocess.Popen, name)))
