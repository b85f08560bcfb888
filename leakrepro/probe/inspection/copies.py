"""Starts the copies that take a process's snapshots, and looks after them until they end."""

from __future__ import annotations

import gc
import itertools
import os
import signal
import threading
from functools import partial
from time import monotonic

from ..journal import new_path
from ..limits import Machine
from ..recorder import Recorder
from ..settings import SCRATCH_FOLDER, SNAPSHOT_FOLDER, Settings
from . import clone, handles
from .depth import Depth
from .extensions import Extensions
from .schedule import QUICK_SNAPSHOTS
from .snapshot import Request, take_snapshot
from .windows import Window

MAX_AT_ONCE = 4
# A copy duplicates the pages of the objects that it walks, and keeps tables about them.
_BYTES_PER_PYTHON_BYTE = 4
_SPARE_BYTES = 512 * 1024**2


class Copies:
    def __init__(self, settings: Settings, recorder: Recorder, extensions: Extensions) -> None:
        self._settings = settings
        self._recorder = recorder
        self._extensions = extensions
        self._name = os.path.basename(recorder.journal.path)
        self._serial = itertools.count()
        self._tables: list[tuple[str, int]] = []
        self._depth: Depth | None = None
        self._has_deepened = False
        self._free = 0
        self._wanted: set[int] = set()
        self._unreaped: set[int] = set()
        # A reaped copy's id may already be another process's.
        self._reaping = threading.Lock()

    @property
    def are_too_many(self) -> bool:
        return len(self._wanted) >= MAX_AT_ONCE

    @property
    def have_baseline(self) -> bool:
        return bool(self._tables)

    def scratch_path(self) -> str:
        name = f"{self._name}.{next(self._serial)}"
        return os.path.join(self._settings.folder, SCRATCH_FOLDER, name)

    def look_at_room(self) -> None:
        """Not while tracing: this makes hundreds of tracebacks, which older Pythons never free."""
        self._free = Machine().read()["host.free"]

    def start(self, step: int, windows: list[Window], traced_steps: int, census: bool) -> None:
        values, journal = self._recorder.read(), self._recorder.journal
        needed = _BYTES_PER_PYTHON_BYTE * values.get("python", 0) + _SPARE_BYTES
        if not windows:
            self.look_at_room()
        if self._free < needed:
            journal.event("snapshot-skipped", reason="too little memory was free for a snapshot")
            return
        started, clock = monotonic(), self._recorder.counted
        python_threads = {getattr(one, "_native_id", 0) for one in threading.enumerate()}
        header = {
            "node": self._settings.node,
            "journal": self._name,
            "clock": clock and clock.id,
            "step": step,
            "time": started,
            "traced_steps": traced_steps,
            "census": census,
            "gc_enabled": gc.isenabled(),
            "native_threads": handles.native_threads(python_threads),
        }
        if not census:
            self._depth = self._depth or Depth(self._settings.threshold)
            self._depth.before_copy()
        folder = os.path.join(self._settings.folder, SNAPSHOT_FOLDER)
        request = Request(
            journal_path=new_path(folder, os.getpid(), step),
            header=header,
            table_path=self.scratch_path(),
            earlier=[(path, pid * (pid in self._unreaped)) for path, pid in self._tables[::-1]],
            sizer_path=self._settings.sizer_path or "",
            readers=self._extensions.readers,
            windows=windows,
            census=census,
            depth=None if census else self._depth,
        )
        pid = clone.run_in_copy(partial(take_snapshot, request), values.get("anon", 0))
        journal.event("snapshot", pid=pid, step=step, time=started, seconds=monotonic() - started)
        with self._reaping:
            self._wanted.add(pid)
            self._unreaped.add(pid)
        if not census:
            self._tables = [*self._tables[-2:], (request.table_path, pid)]

    def measured(self, levels: list[int]) -> None:
        if self._depth:
            self._depth.measured(levels)

    def drop(self) -> None:
        """They are of a loop that turned out not to be the main one."""
        self._tables, self._depth, self._has_deepened = [], None, False
        with self._reaping:
            while self._wanted:
                os.kill(self._wanted.pop(), signal.SIGKILL)

    def reap(self) -> int:
        """How many snapshots must be taken again."""
        depth = self._depth
        if depth and depth.became_whole_late and not self._has_deepened:
            self._has_deepened = True
            return QUICK_SNAPSHOTS - 1
        lost = False
        with self._reaping:
            for pid in list(self._unreaped):
                status = clone.exit_status(pid)
                if status is not None:
                    lost |= status != 0 and pid in self._wanted
                    self._wanted.discard(pid)
                    self._unreaped.discard(pid)
        return int(lost)
