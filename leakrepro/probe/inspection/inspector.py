"""Starts one process's snapshots and tracing windows at the steps that the schedule names."""

from __future__ import annotations

import sys
from time import monotonic

from ..hooking.fault_isolation import guarded
from ..hooking.hidden_warnings import no_warnings
from ..recording.journal import TIMER
from ..recording.recorder import Recorder
from ..resources import HEAP_IN_USE, MIB
from ..settings import Settings
from ..steps.step_clock import Clock
from .copy_pool import CopyPool
from .framework_support import FrameworkSupport
from .schedule import WINDOW_STEPS, Schedule, levels
from .tracer_sharing import shared_memray
from .tracing_windows import DescriptorWindow, NativeWindow, ObjectWindow, Window
from .worker_flags import WorkerFlags

# Tracing slows a step several times over, so a window is cut short after this long.
WINDOW_SECONDS = 2.0
MAX_WINDOWS = 6
# With no step for this long, or for this many steps' time, the loop is taken to be over.
_PATIENCE_SECONDS = 5.0
_PATIENCE_STEPS = 100
# Its import stays in the job for good.
_LEAST_ALLOWANCE_FOR_MEMRAY = 128 * MIB
_RAISED_BY_AN_IMPORT = (*HEAP_IN_USE, "arena", "anon", "data", "mapped", "file", "modules")


class Inspector:
    """Is told of each sampled step, and acts on the schedule."""

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        frameworks: FrameworkSupport,
        workers: WorkerFlags,
        role: str,
    ) -> None:
        self._threshold = settings.threshold
        self._recorder = recorder
        self._frameworks = frameworks
        self._workers = workers
        self.is_worker = role == "worker"
        self._copies = CopyPool(settings, recorder, frameworks)
        self._clock: Clock | None = None
        self._schedule = Schedule(self._threshold)
        self._planned: tuple[int, int] | None = None
        self._open: list[Window] = []
        self._opened_at = (0, 0.0)
        self._give_up_at = 0.0
        self._windows = self._useful_windows = 0
        self._has_listed_largest = False
        self._is_over = False

    def at_step(self, clock: Clock, sample: dict[str, int] | None) -> None:
        """Does what is due at this step. `sample` is None at a step that was not sampled."""
        if not self._is_over and not self._advance(clock, sample):
            self._is_over = True
            self.abandon_window()

    @property
    def is_tracing(self) -> bool:
        return bool(self._open)

    @property
    def is_busy(self) -> bool:
        return self.is_tracing or self._copies.are_running

    @property
    def has_taken_snapshots(self) -> bool:
        return self._schedule.snapshots > 0

    def idle(self) -> None:
        """Checks the copies from the background thread, and ends a stale or oversized window."""
        if lost := self._copies.look_after():
            self._schedule.snapshots_lost(lost)
        if self._open and (monotonic() > self._give_up_at or self._tracing_is_too_costly()):
            self.abandon_window()

    def _tracing_is_too_costly(self) -> bool:
        """Whether the tracers' tables, which the copy will keep too, take too much memory."""
        return sum(one.memory() for one in self._open) > self._copies.budget.allowance.size / 4

    @guarded("ending allocation tracing")
    def abandon_window(self) -> None:
        self._planned = None
        self._close(self._take_windows())

    @guarded("waiting for snapshots")
    def at_exit(self) -> None:
        self.abandon_window()
        # Whoever interrupted it, or waits to restart it, must not be kept waiting.
        if not hasattr(sys, "last_value"):
            self._copies.hold_the_exit()

    def forget_after_fork(self) -> None:
        for window in self._take_windows():
            if not isinstance(window, NativeWindow):  # memray stops itself in a forked child
                window.close()

    @guarded("inspection")
    def _advance(self, clock: Clock, sample: dict[str, int] | None) -> bool:
        """Takes one step of the schedule, and returns whether to go on inspecting."""
        if clock is not self._clock:
            self.start_over(clock)
        step, now = clock.steps, monotonic()
        seconds_each = (now - clock.first_sample_time) / step
        self._give_up_at = now + _PATIENCE_SECONDS + _PATIENCE_STEPS * seconds_each
        if self._open and self._window_is_over(step):
            self._planned = None
            self._snapshot(step)
        elif self._open:
            for window in self._open:
                if isinstance(window, NativeWindow):
                    window.mark_step()
        elif sample is not None:
            self._schedule.observe(step, levels(sample))
            self._copies.observe(sample)
            self._watch_for_copying(step)
            if self._schedule.is_due(step) and self._copies.have_room():
                if (
                    self.is_worker
                    and not self._schedule.snapshots
                    and not self._workers.may_inspect_worker()
                ):
                    return False
                self._plan(step)
        if self._planned and not self._open and step >= self._planned[0]:
            self._open_window(step)
        if self._planned:
            clock.due_step = min(clock.due_step, max(self._planned[0], step + 1))
        return True

    def start_over(self, clock: Clock | None) -> None:
        """Forgets the snapshots so far, since their steps no longer count."""
        self.abandon_window()
        self._copies.drop()
        self._clock, self._schedule = clock, Schedule(self._threshold)
        self._windows = self._useful_windows = 0

    def _watch_for_copying(self, step: int) -> None:
        if self.is_worker:
            self._workers.check_for_copying(step)
        elif self._workers.is_copying_pages and not self._has_listed_largest:
            self._has_listed_largest = self._copies.have_room()
            if self._has_listed_largest:
                self._copies.start(self._clock, step, [], 0, lists_largest=True)
                self._copies.hold_the_job()

    def _plan(self, step: int) -> None:
        """Takes the snapshot that is due, or plans it for the end of a window that opens now."""
        window = self._schedule.next_window(step) if self._windows < MAX_WINDOWS else None
        last_step = self._recorder.last_step
        if window and last_step and step < last_step <= window[1]:
            window = None  # the last step must be sampled
        opens_now = window is not None and window[0] == step
        if opens_now and self._copies.have_baseline:
            self._planned = window
        else:
            self._snapshot(step)
            self._planned = None if opens_now else window

    def _window_is_over(self, step: int) -> bool:
        opened_step, opened_time = self._opened_at
        _, end = self._planned or (0, 0)
        awaits_stair = end - opened_step > WINDOW_STEPS
        is_late = step >= opened_step + 2 and monotonic() > opened_time + WINDOW_SECONDS
        return step >= end or (is_late and not awaits_stair)

    def _open_window(self, step: int) -> None:
        if not self._copies.have_room():
            self._planned = None
            return
        windows = [make() for make in self._frameworks.windows]
        # Starting memray from the background thread would show that thread to the program.
        is_by_time = self._clock is not None and self._clock.id == TIMER
        native = self._native_window() if self._useful_windows % 2 and not is_by_time else None
        windows += [native] if native else [DescriptorWindow(), ObjectWindow()]
        self._windows += 1
        self._recorder.pause()
        self._opened_at = (step, monotonic())
        for window in windows:
            self._open.append(window)
            window.open()

    def _native_window(self) -> Window | None:
        recorder = self._recorder
        memray = None
        gap: str | None = "too little memory was free for memray"
        if self._copies.budget.allowance.size >= _LEAST_ALLOWANCE_FOR_MEMRAY:
            with recorder.own_cost(_RAISED_BY_AN_IMPORT), no_warnings():
                memray, gap = shared_memray.borrow()
        if gap:
            recorder.journal.event("no-memray", reason=gap)
            return None
        return NativeWindow(memray, self._copies.scratch_path(), lambda: recorder.own_cost(["fds"]))

    def _snapshot(self, step: int) -> None:
        windows = self._take_windows()
        try:
            for window in reversed(windows):  # memray first, lest it trace the others' work
                window.before_copy()
            traced_steps = step - self._opened_at[0] if windows else 0
            self._copies.start(self._clock, step, windows, traced_steps, lists_largest=False)
        finally:
            self._close(windows)
        sample = levels(self._recorder.read())
        self._copies.measured(self._schedule.less_tracer_overhead(step, sample))
        # A window that missed its stair is tried again with the same tracer.
        self._useful_windows += bool(windows) and self._schedule.rose_unobserved(sample)
        self._schedule.snapshot_taken(step, sample)
        self._copies.hold_the_job()

    def _take_windows(self) -> list[Window]:
        # One step, since the background thread may be abandoning the window at the same time.
        windows, self._open = self._open, []
        return windows

    def _close(self, windows: list[Window]) -> None:
        for window in reversed(windows):
            window.close()
        if windows:
            self._recorder.resume()
