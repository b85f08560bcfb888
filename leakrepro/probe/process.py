"""The probe's state in one rank or worker, and the events that adapters report to it."""

from __future__ import annotations

import _thread
import atexit
import os
import platform
import signal
import sys
import time

from . import procfs, safety
from .allocators import MallocHeap, PythonHeap
from .endings import Endings
from .inspection import clone
from .inspection.extensions import Extensions
from .inspection.inspector import Inspector
from .journal import Journal, new_path
from .recorder import Gauge, Recorder
from .safety import guarded
from .settings import KEEPER_VARIABLE, PROBE_FOLDER, Settings
from .steps.clock import Clock
from .steps.counter import StepCounter
from .steps.optimizers import OptimizerTurns

IDLE_SECONDS = 0.05


def open_journal(settings: Settings, role: str, rank: int | None, **header: object) -> Journal:
    pid = os.getpid()
    return Journal(
        new_path(os.path.join(settings.folder, PROBE_FOLDER), role, rank, pid),
        node=settings.node,
        role=role,
        rank=rank,
        pid=pid,
        time=time.monotonic(),
        **header,
    )


class ProcessProbe:
    def __init__(self, settings: Settings, rank: int, role: str) -> None:
        self.settings = settings
        self.rank = rank
        self._malloc = MallocHeap()
        self._python = PythonHeap()
        self._keeper = int(os.environ.get(KEEPER_VARIABLE, 0))
        self._gauges: list[Gauge] = [self._malloc.read, self._python.read]
        self.extensions = Extensions()
        self._begin(role, forked=False)
        self.steps: StepCounter | None = None
        self.endings = Endings(self.recorder)
        safety.listeners.append(lambda message: self.note("fault", message=message))
        os.register_at_fork(after_in_child=self._become_forked_worker)
        atexit.register(lambda: self._inspector.abandon_window())
        if role == "rank":
            self.endings.install()
            self.steps = StepCounter(self.recorder, settings.step_at)

    def note(self, kind: str, **fields: object) -> None:
        self.recorder.journal.event(kind, **fields)

    def add_gauge(self, gauge: Gauge) -> None:
        self._gauges.append(gauge)
        self.recorder.gauges.append(gauge)

    def step(self) -> None:
        if self.steps:
            self.steps.step_called()

    def optimizer_stepped(self, optimizer: object) -> None:
        if self.steps:
            self.steps.optimizer_stepped(optimizer)
        elif steps := self._optimizer_turns.steps_in_call(optimizer):
            self._count_in_worker(self._updates, steps)

    def batch_loaded(self) -> None:
        if self.steps:
            self.steps.batch_loaded(sys._getframe(2))

    def fetch_began(self) -> None:
        """Between two batches, a loader worker holds nothing that is only passing through."""
        if self.steps is None and not self._updates.steps:
            self._count_in_worker(self._fetches, 1)

    @guarded("counting a worker's steps")
    def _count_in_worker(self, clock: Clock, steps: int) -> None:
        self.recorder.advance(clock, steps)

    def _begin(self, role: str, forked: bool) -> None:
        journal = open_journal(
            self.settings,
            role,
            self.rank,
            forked=forked,
            python=platform.python_version(),
            heap_gap=self._malloc.gap,
            python_heap_is_exact=self._python.is_exact,
        )
        self.recorder = Recorder(journal, self._gauges, self.settings.last_step)
        self._inspector = Inspector(self.settings, self.recorder, self.extensions, role)
        if self.settings.sizer_path and clone.is_possible():
            self.recorder.at_step = self._inspector.at_step
        self._fetches = Clock("fetch")
        # A worker that the script spawned may be the one that trains.
        self._updates = Clock("optimizer")
        self._optimizer_turns = OptimizerTurns()
        # A bare thread: the program's `threading.enumerate()` and its exit do not see it.
        _thread.start_new_thread(self._run_in_background, ())

    @guarded("starting in a forked worker")
    def _become_forked_worker(self) -> None:
        if self.steps:
            self.steps.stop_watching_loops()
            self.steps = None
        self._inspector.forget_after_fork()
        self.recorder.journal.close()
        self._begin("worker", forked=True)

    def _run_in_background(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            time.sleep(IDLE_SECONDS)
            self._idle()
            if self._keeper and not procfs.is_running(self._keeper):
                # Whoever killed the keeper left nobody else to end this process.
                os.kill(os.getpid(), signal.SIGKILL)

    @guarded("sampling in the background")
    def _idle(self) -> None:
        self.recorder.idle()
        self._inspector.idle()
        if self.steps:
            self.steps.watcher.idle()
