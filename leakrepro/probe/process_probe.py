"""The probe of one rank or worker: joins its recorder, step counter and inspector."""

from __future__ import annotations

import _thread
import atexit
import os
import platform
import signal
import sys
import time
from types import CodeType

from .counters import procfs
from .counters.allocators import MallocHeap, PythonHeap
from .counters.children import read_children
from .counters.shared_files import SharedFiles
from .hooking import fault_isolation
from .hooking.fault_isolation import guarded
from .hooking.hidden_warnings import hide_thread_from_fork
from .identity import Identity, read_place
from .inspection import clone
from .inspection.framework_support import FrameworkSupport
from .inspection.inspector import Inspector
from .inspection.timed_inspector import TimedInspector
from .inspection.tracer_sharing import shared_tracemalloc
from .inspection.worker_flags import WorkerFlags
from .recording.hang_stacks import Heartbeat
from .recording.journal import Journal, new_path
from .recording.process_end import EndRecorder
from .recording.recorder import Gauge, Recorder
from .rendezvous import Rendezvous
from .settings import KEEPER_VARIABLE, PROBE_FOLDER, Settings, rank_log
from .steps.optimizers import OptimizerSteps
from .steps.step_clock import Clock
from .steps.step_counter import StepCounter

IDLE_SECONDS = 0.05


def open_journal(settings: Settings, role: str, rank: int | None, **header: object) -> Journal:
    pid = os.getpid()
    return Journal(
        new_path(os.path.join(settings.folder, PROBE_FOLDER), role, rank, pid),
        node=settings.own_node(),
        role=role,
        rank=rank,
        pid=pid,
        time=time.monotonic(),
        **header,
    )


class ProcessProbe:
    """The probe's state in one process, and the methods through which adapters report to it."""

    def __init__(self, settings: Settings, identity: Identity, role: str) -> None:
        self.settings = settings
        self._identity = identity
        # A rank with a slot of its own has only workers below it, whatever groups they form.
        self._may_be_rank = role == "rank" or not (Identity.of_owner() or identity).has_own_slot
        self._malloc = MallocHeap()
        self._python = PythonHeap(settings.threshold)
        self._keeper = int(os.environ.get(KEEPER_VARIABLE, 0))
        self.shared_files = SharedFiles()
        self._gauges: list[Gauge] = [
            self._malloc.read,
            self._python.read,
            self.shared_files.read,
            read_children,
        ]
        self._models: list[tuple[CodeType, tuple[str, ...]]] = []
        self._heartbeat = Heartbeat(settings) if settings.gives_stacks else None
        self._batches = 0
        self.frameworks = FrameworkSupport()
        self._workers = WorkerFlags()
        self.steps: StepCounter | None = None
        self.rendezvous: Rendezvous | None = None
        if settings.rendezvous:
            self.rendezvous = Rendezvous(settings.rendezvous, self._was_given_a_rendezvous)
            self.rendezvous.supply_on_lookup()
        if settings.sizer_path:
            shared_tracemalloc.install()
        hide_thread_from_fork()
        self._begin(role, forked=False)
        fault_isolation.listeners.append(lambda message: self.note("fault", message=message))
        os.register_at_fork(after_in_child=self._become_forked_worker)
        atexit.register(self._end_inspection)

    def act_as_rank(self, number: int | None = None) -> None:
        """Counts this process's steps and records its end, from here on."""
        if number is not None:
            self._identity = self._identity._replace(rank=number)
        self._identity.publish()
        if not self.settings.only_watches:
            _send_output_to(rank_log(self.settings.folder, self._identity.rank))
        if self.steps is None:
            self._inspector.is_worker = False
            self.end_recorder.install()
            self.steps = StepCounter(self.recorder, self.settings.step_at)
            self._tell_watcher_of_models()
            self.steps.watcher.start()
            atexit.register(self.steps.stop_watching_loops)

    @guarded("joining the process group")
    def joined_group(self, rank: int, world: int) -> None:
        if self._may_be_rank:
            self.note("joined", rank=rank, world=world)
            if self.steps is None or not self._identity.place:
                was_worker = self.steps is None
                self.act_as_rank(rank)
                if was_worker and self.steps:
                    self.steps.watcher.catch_up()

    def _was_given_a_rendezvous(self) -> None:
        self.note("rendezvous")
        if self.steps:  # its children inherit the variables, and are no ranks for that
            self._identity = self._identity._replace(inherited=read_place(os.environ))
            self._identity.publish()

    @guarded("starting as a spawned trainer")
    def was_spawned(self, index: int) -> None:
        if self._may_be_rank:
            self.note("spawned", index=index)
            self.act_as_rank(index)

    def watch_model(self, call: CodeType, opaque_paths: tuple[str, ...]) -> None:
        """Registers a framework's model call, and its paths in which to look for no main loop."""
        self._models.append((call, opaque_paths))
        self._tell_watcher_of_models()

    def _tell_watcher_of_models(self) -> None:
        if self.steps and self._models:
            self.steps.watcher.watch_model_calls(self._models[-1][0])
            self.steps.watcher.opaque_paths = sum((paths for _, paths in self._models), ())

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
        elif steps := self._optimizer_steps.steps_in_call(optimizer):
            self._count_in_worker(self._updates, steps)

    def batch_loaded(self) -> None:
        self._batches += 1
        if self.steps:
            self.steps.batch_loaded(sys._getframe(2))

    def fetch_began(self) -> None:
        """Counts a loader worker's step. Between two batches it holds nothing temporary."""
        if self.steps is None and not self._updates.steps:
            self._count_in_worker(self._fetches, 1)

    @guarded("counting a worker's steps")
    def _count_in_worker(self, clock: Clock, steps: int) -> None:
        self.recorder.advance(clock, steps)

    def _begin(self, role: str, forked: bool) -> None:
        journal = open_journal(
            self.settings,
            role,
            self._identity.rank,
            owner=self._identity.owner,
            place=self._identity.place,
            forked=forked,
            executable=sys.executable,
            python=platform.python_version(),
            heap_gap=self._malloc.gap,
            python_heap_is_exact=self._python.is_exact,
        )
        self.recorder = Recorder(journal, self._gauges, self.settings.last_step)
        self.end_recorder = EndRecorder(self.recorder)
        self._inspector = Inspector(
            self.settings, self.recorder, self.frameworks, self._workers, role
        )
        self._timed: TimedInspector | None = None
        if self.settings.sizer_path and clone.is_possible():
            by_time = Inspector(
                self.settings, self.recorder, self.frameworks, WorkerFlags(), "rank"
            )
            self._timed = TimedInspector(self.recorder, by_time, self._inspector)
            self.recorder.at_step = self._inspector.at_step
        self._fetches = Clock("fetch")
        # A worker that the script spawned may be the one that trains.
        self._updates = Clock("optimizer")
        self._optimizer_steps = OptimizerSteps()
        # A bare thread: the program's `threading.enumerate()` and its exit do not see it.
        _thread.start_new_thread(self._run_in_background, ())

    @guarded("starting in a forked worker")
    def _become_forked_worker(self) -> None:
        if self.steps:
            self.steps.stop_watching_loops()
            self.steps = None
        self._may_be_rank &= not self._identity.has_own_slot
        self._identity = (Identity.of_owner() or self._identity).of_worker()
        self._inspector.forget_after_fork()
        if self._timed:
            self._timed.inspector.forget_after_fork()
        self.shared_files.forget()
        self.recorder.journal.close()
        self._begin("worker", forked=True)

    def _end_inspection(self) -> None:
        timed, self._timed = self._timed, None
        self._inspector.at_exit()
        if timed:
            timed.end()

    def _run_in_background(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            time.sleep(IDLE_SECONDS)
            self.recorder.thread_at_work = _thread.get_ident()
            self._idle()
            if self._keeper and not procfs.is_running(self._keeper):
                # Whoever killed the keeper left nobody else to end this process.
                os.kill(os.getpid(), signal.SIGKILL)
            self.recorder.thread_at_work = None

    @guarded("sampling in the background")
    def _idle(self) -> None:
        sample = self.recorder.idle()
        self._inspector.idle()
        if self.steps and (timed := self._timed):
            timed.idle(sample)
        if self.steps:
            self.steps.watcher.idle()
        if self._heartbeat:
            self._heartbeat.idle(self.recorder.journal, self._progress())

    def _progress(self) -> tuple[int, ...]:
        """The steps and batches so far. Batches count, since validation takes no optimizer step."""
        return (self.recorder.steps, self._batches) if self.steps or self._updates.steps else ()


def _send_output_to(path: str) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
