"""Starts the copies that take a process's snapshots, and looks after them until they end."""

from __future__ import annotations

import gc
import itertools
import os
import signal
import threading
from collections.abc import Mapping
from functools import cached_property, partial
from time import monotonic, sleep

from ..recording.journal import new_path
from ..recording.recorder import Recorder
from ..resources import RSS
from ..settings import SCRATCH_FOLDER, SNAPSHOT_FOLDER, Settings
from ..steps.step_clock import Clock
from . import clone
from .budget import Budget
from .descriptors_and_threads import native_threads
from .framework_support import FrameworkSupport
from .schedule import QUICK_SNAPSHOTS
from .snapshot import Request, take_snapshot
from .tracing_windows import Window
from .walk_depth import WalkDepth

MAX_HOLD_SECONDS = 1.0
# Where every core is busy, three walks of the libraries take most of a minute.
MAX_HOLD_SECONDS_AT_EXIT = 60.0
MAX_OVERRUNS = 3
_SECONDS_BETWEEN_REQUESTS = 0.25
_POLL_SECONDS = 0.02
_NO_ROOM = "too little memory was free for a snapshot"
_TOO_COSTLY = "each snapshot would have gone over its memory budget"
# One for all of a process's pools, whose scratch files lie side by side.
_serial = itertools.count()


class CopyPool:
    """The running copies of one process, and what each hands on to the next."""

    def __init__(
        self, settings: Settings, recorder: Recorder, frameworks: FrameworkSupport
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._frameworks = frameworks
        self._name = os.path.basename(recorder.journal.path)
        self._tables: list[tuple[str, int]] = []
        self._depth: WalkDepth | None = None
        self._has_deepened = False
        self._running: dict[int, clone.Copy] = {}
        self._newest: clone.Copy | None = None
        self._overruns = 0
        self._first_peak = 0
        self._ask_again_at = 0.0
        self._said: set[str] = set()

    @cached_property
    def budget(self) -> Budget:
        return Budget(self._settings)

    @property
    def have_baseline(self) -> bool:
        return bool(self._tables)

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    def scratch_path(self) -> str:
        name = f"{self._name}.{next(_serial)}"
        return os.path.join(self._settings.folder, SCRATCH_FOLDER, name)

    def observe(self, sample: Mapping[str, int]) -> None:
        self._first_peak = self._first_peak or sample.get("peak_rss", 0)

    def have_room(self) -> bool:
        """Whether a copy may be started now.

        Do not ask while tracing: this makes tracebacks, which older Pythons never free.
        """
        if monotonic() < self._ask_again_at:
            return False
        if self._overruns >= MAX_OVERRUNS:
            return self._skip(_TOO_COSTLY)
        if self._running and self._depth and self._depth.must_take_turns:
            return False
        values = self._recorder.read()
        peak, resident = values.get("peak_rss", 0), sum(values.get(name, 0) for name in RSS)
        # A peak from before the loop will not come again.
        headroom = max(peak - resident, 0) * (peak > self._first_peak)
        return self.budget.has_room(values, headroom) or self._skip(_NO_ROOM)

    def _skip(self, reason: str) -> bool:
        self._ask_again_at = monotonic() + _SECONDS_BETWEEN_REQUESTS
        if reason not in self._said and not self._running:
            self._said.add(reason)
            self._recorder.journal.event("snapshot-skipped", reason=reason)
        return False

    def start(
        self,
        clock: Clock | None,
        step: int,
        windows: list[Window],
        traced_steps: int,
        lists_largest: bool,
    ) -> None:
        """Starts a copy that takes a snapshot, and reads what `windows` traced."""
        values, journal = self._recorder.read(), self._recorder.journal
        started = monotonic()
        python_threads = {getattr(one, "_native_id", 0) for one in threading.enumerate()}
        header = {
            "node": self._settings.node,
            "journal": self._name,
            "clock": clock and clock.id,
            "step": step,
            "time": started,
            "traced_steps": traced_steps,
            "census": lists_largest,
            "gc_enabled": gc.isenabled(),
            "native_threads": native_threads(python_threads),
        }
        if not lists_largest:
            self._depth = self._depth or WalkDepth(self._settings.threshold)
            self._depth.before_copy()
            if self._overruns:
                self._depth.rule_out_libraries()
        folder = os.path.join(self._settings.folder, SNAPSHOT_FOLDER)
        anon = values.get("anon", 0)
        must_drop_pages = anon - values.get("python", 0) > self.budget.allowance.size / 2
        request = Request(
            journal_path=new_path(folder, os.getpid(), step),
            header=header,
            table_path=self.scratch_path(),
            earlier=self._tables[::-1],
            sizer_path=self._settings.sizer_path or "",
            readers=self._frameworks.readers,
            windows=windows,
            lists_largest=lists_largest,
            depth=None if lists_largest else self._depth,
            budget=self.budget,
            python_bytes=values.get("python", 0),
            hold_seconds=_hold_seconds() if must_drop_pages else 0.0,
        )
        copy = clone.run_in_copy(partial(take_snapshot, request), anon, request.hold_seconds)
        self._running[copy.pid] = self._newest = copy
        seconds = monotonic() - started
        journal.event("snapshot", pid=copy.pid, step=step, time=started, seconds=seconds)
        if not lists_largest:
            self._tables = [*self._tables[-2:], (request.table_path, copy.pid)]

    def measured(self, levels: list[int]) -> None:
        """Gives the newest copy the job's counters, as read with the tracers off."""
        if self._depth:
            self._depth.measured(levels)

    def hold_the_job(self) -> None:
        """Makes the job wait for the newest copy, if an earlier one went over its budget.

        Such a job writes to memory that no copy can drop.
        """
        copy, self._newest = self._newest, None
        if copy and self._overruns:
            copy.wait_while_busy(lambda: copy.stage >= clone.DONE, _hold_seconds())

    def hold_the_exit(self) -> None:
        """Makes a large job wait for its copies before it exits.

        Python's shutdown writes to every object, and the copies would keep all the old pages.
        """
        copies = list(self._running.values())
        if not copies or self._recorder.read().get("anon", 0) < self.budget.allowance.size / 2:
            return
        deadline = monotonic() + MAX_HOLD_SECONDS_AT_EXIT
        while clone.any_is_busy(copies) and monotonic() < deadline:
            sleep(_POLL_SECONDS)

    def drop(self) -> None:
        """Kills the copies and forgets their snapshots, when another loop becomes the main one."""
        self._tables, self._depth, self._has_deepened, self._first_peak = [], None, False, 0
        running, self._running = self._running, {}
        for copy in list(running.values()):
            copy.kill()

    def look_after(self) -> int:
        """Kills a copy that is over budget, and returns how many snapshots to take again.

        The background thread calls this.
        """
        depth = self._depth
        if depth and depth.became_whole_late and not self._has_deepened:
            self._has_deepened = True
            return QUICK_SNAPSHOTS - (not depth.must_take_turns)
        copies = list(self._running.values())
        # A copy keeps its own budget, unless it is stuck or inside a long call.
        if copies and (cost := self.budget.measure()):
            copies[0].note_cost(cost)
            if cost > self.budget.allowance.size:
                if copies[0].stage < clone.DONE:
                    copies[0].stage = clone.OVER_BUDGET
                copies[0].kill()
        ended = [one for one in copies if not one.is_running]
        for copy in ended:
            self._running.pop(copy.pid, None)
        lost = [one for one in ended if one.stage != clone.DONE]
        for copy in lost:
            fields = {"pid": copy.pid, "time": monotonic(), "cost": copy.peak_cost}
            self._recorder.journal.event("snapshot-lost", **fields)
        self._overruns += any(copy.stage == clone.OVER_BUDGET for copy in lost)
        return min(len(lost), 1)


def _hold_seconds() -> float:
    # A job may give each step a time limit.
    alarm = signal.getitimer(signal.ITIMER_REAL)[0] or float("inf")
    return min(MAX_HOLD_SECONDS, alarm / 4)
