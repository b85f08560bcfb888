"""Records how a process ends, so that a crash can be told from a noisy teardown."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from time import monotonic
from types import TracebackType

from ..counters import procfs
from ..hooking.fault_isolation import guarded
from ..secrets.values import KnownValues, in_arguments, in_variables
from ..user_code import PROBE_HOME
from .recorder import Recorder

MAX_TRACEBACK_CHARACTERS = 16_000


class EndRecorder:
    """Watches a rank for an uncaught exception and for the end of its script."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._pid: int | None = None
        self._crashed = False

    def install(self) -> None:
        self._pid = os.getpid()
        previous = sys.excepthook

        def on_uncaught(
            kind: type[BaseException], error: BaseException, trace: TracebackType | None
        ) -> None:
            self.record_exception(error)
            previous(kind, error, trace)

        sys.excepthook = on_uncaught
        atexit.register(self.record_end)

    @guarded("recording the teardown")
    def teardown_began(self) -> None:
        # A `finally` block also tears down on the way to a crash.
        if sys.exc_info()[0] is None:
            self._write("teardown")

    @guarded("recording the exception")
    def record_exception(self, error: BaseException) -> None:
        self._crashed = True
        summary = traceback.TracebackException.from_exception(error)
        summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(PROBE_HOME)]
        # Only this process knows the variables that it set itself. A cut must not halve a secret.
        known = KnownValues([*in_variables(os.environ), *in_arguments(list(map(str, sys.argv)))])
        text = known.mask("".join(summary.format()))[-MAX_TRACEBACK_CHARACTERS:]
        lines = known.mask("".join(summary.format_exception_only())).splitlines()
        headline = next((line for line in lines if not line.startswith(" ")), "")
        self._write("exception", message=headline[:500], traceback=text)

    @guarded("recording the end")
    def record_end(self) -> None:
        # The program may have replaced sys.excepthook, but the interpreter still leaves this.
        error = getattr(sys, "last_value", None)
        if error is not None and not self._crashed:
            self.record_exception(error)
        self._write("end", peak=procfs.status().get("peak_rss"))

    def _write(self, kind: str, **fields: object) -> None:
        if os.getpid() == self._pid:
            recorder = self._recorder
            recorder.journal.event(kind, time=monotonic(), step=recorder.steps, **fields)
