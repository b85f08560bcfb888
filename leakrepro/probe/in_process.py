"""Measures a callable in the current process, for `assert_no_leak`.

Unlike the probe of a run, it starts no thread and leaves no hook. Each call is one step.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from time import monotonic, sleep

from .adapters.registry import ADAPTERS
from .counters.allocators import MallocHeap, PythonHeap
from .inspection import clone
from .inspection.framework_support import FrameworkSupport
from .inspection.inspector import Inspector
from .inspection.tracer_sharing import shared_memray, shared_tracemalloc
from .inspection.worker_flags import WorkerFlags
from .process_probe import open_journal
from .recording.recorder import Gauge, Recorder
from .settings import COPY_SECONDS, Settings
from .steps.step_clock import Clock


@functools.cache
def _heaps() -> tuple[MallocHeap, PythonHeap]:
    """The two heap gauges. They are made once, since libc keeps a stream that points into one."""
    return MallocHeap(), PythonHeap()


class InProcessProbe:
    """Calls a function repeatedly, samples after each call, and inspects any growth."""

    def __init__(self, settings: Settings) -> None:
        malloc, python = _heaps()
        journal = open_journal(
            settings, "rank", 0, heap_gap=malloc.gap, python_heap_is_exact=python.is_exact
        )
        self.recorder = Recorder(journal, [malloc.read, python.read], settings.last_step)
        self.frameworks = FrameworkSupport()
        self._clock = Clock("call")
        self._inspector = Inspector(settings, self.recorder, self.frameworks, WorkerFlags(), "rank")
        if clone.is_possible():
            self.recorder.at_step = self._inspector.at_step
            shared_tracemalloc.install()

    def note(self, kind: str, **fields: object) -> None:
        self.recorder.journal.event(kind, **fields)

    def add_gauge(self, gauge: Gauge) -> None:
        self.recorder.gauges.append(gauge)

    def record(self, step: Callable[[], object], calls: int) -> None:
        for _ in range(calls):
            step()
            if not self._clock.steps:  # only now: the first call may import the framework
                for name in ADAPTERS.keys() & sys.modules.keys():
                    ADAPTERS[name].attach_read_only(self, sys.modules[name])
            self._clock.sampling_seconds = 0.0  # there is no job to spare, so none is passed over
            self.recorder.advance(self._clock, 1)
            self._inspector.idle()

    def leave(self) -> None:
        self._inspector.abandon_window()
        shared_tracemalloc.uninstall()
        shared_memray.uninstall()
        self.note("end", time=monotonic(), step=self._clock.steps)
        self.recorder.journal.close()


def end_copies(pids: list[int], *, wait: bool) -> None:
    """Kills the copies that still run, after giving them time to finish if `wait` is set."""
    deadline = monotonic() + COPY_SECONDS * wait
    for pid in pids:
        while clone.is_running(pid) and monotonic() < deadline:
            sleep(0.01)
        clone.kill(pid)
