"""Carries out the schedule, at step boundaries, in one process."""

from __future__ import annotations

import gc
import mmap
import os
import signal
import threading
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from .. import procfs
from ..heap.payload import Reader
from ..journal import new_path
from ..limits import Machine
from ..recorder import Recorder
from ..safety import guarded
from ..settings import SCRATCH_FOLDER, SNAPSHOT_FOLDER, Settings
from ..steps.clock import Clock
from . import clone, handles
from .copying import CopyAlarm
from .schedule import WINDOW_STEPS, Schedule, levels
from .snapshot import Request, take_snapshot
from .windows import DescriptorWindow, NativeWindow, ObjectWindow, Window, import_memray

# Tracing slows a step several times over, so a window is cut short after this long.
WINDOW_SECONDS = 2.0
MAX_WINDOWS = 6
MAX_COPIES_AT_ONCE = 4
# A copy duplicates the pages of the objects that it walks, and keeps tables about them.
_COPY_BYTES_PER_PYTHON_BYTE = 4
_RAISED_BY_AN_IMPORT = ("heap", "arena", "python", "anon", "data", "mapped", "file", "modules")
_SPARE_BYTES = 512 * 1024**2


class Extensions:
    """What the adapters add. It outlives a fork, as the imported frameworks do."""

    def __init__(self) -> None:
        self.readers: list[Callable[[], Iterable[Reader]]] = []
        self.windows: list[Callable[[], Window]] = []
        self.copy_alarm = CopyAlarm()
        # Shared with forked workers: the process id of the first of them to be inspected.
        self._first_worker = memoryview(mmap.mmap(-1, 8)).cast("q")

    def admits_worker(self) -> bool:
        """Once an inspected worker has been replaced, its successors would only repeat it."""
        self._first_worker[0] = self._first_worker[0] or os.getpid()
        return procfs.is_running(self._first_worker[0])


class Inspector:
    def __init__(
        self, settings: Settings, recorder: Recorder, extensions: Extensions, role: str
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._extensions = extensions
        self._role = role
        self._clock: Clock | None = None
        self._schedule = Schedule(settings.threshold)
        self._planned: tuple[int, int] | None = None
        self._open: list[Window] = []
        self._opened_at = (0, 0.0)
        self._patience = 0.0
        self._windows = self._useful_windows = 0
        self._tables: list[tuple[str, int]] = []
        self._copies: list[int] = []
        self._dropped: set[int] = set()
        self._reaping = threading.Lock()
        self._snapshots = 0
        self._took_census = role != "rank"
        self._is_over = False

    def at_step(self, clock: Clock, sample: dict[str, int] | None) -> None:
        """`sample` is None at a step that was only wanted for a window's sake."""
        if not self._is_over and self._advance(clock, sample) is None:
            self._is_over = True
            self.abandon_window()

    def idle(self) -> None:
        with self._reaping:
            for pid in list(self._copies):
                status = clone.exit_status(pid)
                if status is not None:
                    self._copies.remove(pid)
                if status and pid not in self._dropped:
                    self._schedule.snapshot_lost()
        # The loop may have ended, and left the tracing on for whatever comes after.
        if self._open and monotonic() > self._opened_at[1] + self._patience:
            self.abandon_window()

    @guarded("ending allocation tracing")
    def abandon_window(self) -> None:
        self._planned = None
        self._close(self._take_windows())

    def forget_after_fork(self) -> None:
        for window in self._take_windows():
            if not isinstance(window, NativeWindow):  # memray stops itself in a forked child
                window.close()

    @guarded("inspection")
    def _advance(self, clock: Clock, sample: dict[str, int] | None) -> bool:
        if clock is not self._clock:
            self.abandon_window()
            self._drop_copies()
            self._clock, self._tables = clock, []
            self._windows = self._useful_windows = 0
            self._schedule = Schedule(self._settings.threshold)
        step = clock.steps
        if self._open:
            opened_step, opened_time = self._opened_at
            is_late = step >= opened_step + 2 and monotonic() > opened_time + WINDOW_SECONDS
            in_stair = self._planned is not None and self._planned[1] - opened_step > WINDOW_STEPS
            if (is_late and not in_stair) or step >= (self._planned or (0, 0))[1]:
                self._planned = None
                self._snapshot(step)
        elif sample is not None:
            self._schedule.observe(step, levels(sample))
            self._act(step, sample)
        if self._planned and not self._open and step >= self._planned[0]:
            self._open_window(step)
        if self._planned:
            clock.due_step = min(clock.due_step, max(self._planned[0], step + 1))
        return True

    def _drop_copies(self) -> None:
        """They are of a loop that turned out not to be the main one."""
        with self._reaping:  # a reaped copy's id may already be another process's
            for pid in self._copies:
                os.kill(pid, signal.SIGKILL)
            self._dropped.update(self._copies)

    def _act(self, step: int, sample: dict[str, int]) -> None:
        if self._role == "worker":
            self._extensions.copy_alarm.check_in_worker(step)
        elif not self._took_census and self._extensions.copy_alarm.is_raised:
            self._took_census = True
            self._snapshot(step, census=True)
        if len(
            set(self._copies) - self._dropped
        ) >= MAX_COPIES_AT_ONCE or not self._schedule.is_due(step):
            return
        if self._role == "worker" and not self._tables and not self._extensions.admits_worker():
            self._is_over = True
            return
        window = self._schedule.next_window(step) if self._windows < MAX_WINDOWS else None
        if window and window[0] == step and self._tables:
            self._planned = window
            return
        self._snapshot(step)
        if window and window[0] > step:
            self._planned = window

    def _open_window(self, step: int) -> None:
        last_step = self._recorder.last_step
        if last_step and self._planned and step < last_step <= self._planned[1]:
            self._planned = None  # the last step must be sampled
            return
        windows = [make() for make in self._extensions.windows]
        native = self._native_window() if self._useful_windows % 2 else None
        windows += [native] if native else [DescriptorWindow(), ObjectWindow()]
        self._windows += 1
        self._recorder.pause()
        self._opened_at = (step, monotonic())
        self._patience = 10 * WINDOW_SECONDS + 20 * WINDOW_STEPS * self._seconds_per_step(step)
        for window in windows:
            self._open.append(window)
            window.open()

    def _seconds_per_step(self, step: int) -> float:
        return (monotonic() - self._clock.first_sample_time) / step if self._clock else 0.0

    def _native_window(self) -> Window | None:
        with self._recorder.own_cost(_RAISED_BY_AN_IMPORT):
            memray, gap = import_memray()
        if gap:
            self._recorder.journal.event("no-memray", reason=gap)
            return None
        return NativeWindow(
            memray, self._scratch("capture"), lambda: self._recorder.own_cost(["fds"])
        )

    def _snapshot(self, step: int, census: bool = False) -> None:
        windows = self._take_windows()
        try:
            for window in windows:
                window.before_copy()
            self._copy(step, windows, census)
        finally:
            self._close(windows)
        if not census:
            sample = levels(self._recorder.read())
            # A window that missed its stair is tried again with the same tracer.
            self._useful_windows += bool(windows) and self._schedule.rose_unobserved(sample)
            self._schedule.snapshot_taken(step, sample)

    def _copy(self, step: int, windows: list[Window], census: bool) -> None:
        values, journal = self._recorder.read(), self._recorder.journal
        needed = _COPY_BYTES_PER_PYTHON_BYTE * values.get("python", 0) + _SPARE_BYTES
        if Machine().read()["host.free"] < needed:
            journal.event("snapshot-skipped", reason="too little memory was free for a snapshot")
            return
        table_path = self._scratch("table")
        folder = os.path.join(self._settings.folder, SNAPSHOT_FOLDER)
        request = Request(
            journal_path=new_path(folder, self._role, os.getpid(), step),
            header=self._header(step, bool(windows), census),
            table_path=table_path,
            earlier=self._tables[::-1],
            sizer_path=self._settings.sizer_path or "",
            readers=self._extensions.readers,
            windows=windows,
            census=census,
        )
        started = monotonic()
        pid = clone.run_in_copy(lambda: take_snapshot(request), values.get("anon", 0))
        journal.event("snapshot", pid=pid, step=step, time=started, seconds=monotonic() - started)
        self._copies.append(pid)
        if not census:
            self._tables = [*self._tables[-2:], (table_path, pid)]

    def _header(self, step: int, traced: bool, census: bool) -> dict[str, Any]:
        python_threads = {getattr(one, "_native_id", 0) for one in threading.enumerate()}
        return {
            "node": self._settings.node,
            "journal": os.path.basename(self._recorder.journal.path),
            "clock": self._clock and self._clock.id,
            "step": step,
            "time": monotonic(),
            "traced_steps": step - self._opened_at[0] if traced else 0,
            "census": census,
            "gc_enabled": gc.isenabled(),
            "native_threads": handles.native_threads(python_threads),
        }

    def _take_windows(self) -> list[Window]:
        # One step, since the background thread may be abandoning the window at the same time.
        windows, self._open = self._open, []
        return windows

    def _close(self, windows: list[Window]) -> None:
        for window in reversed(windows):
            window.close()
        if windows:
            self._recorder.resume()

    def _scratch(self, kind: str) -> str:
        self._snapshots += 1
        name = f"{os.path.basename(self._recorder.journal.path)}.{kind}{self._snapshots}"
        return os.path.join(self._settings.folder, SCRATCH_FOLDER, name)
