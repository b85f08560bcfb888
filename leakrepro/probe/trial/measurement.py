"""Reads a candidate's counters and takes its snapshots, at a few iterations of its main loop."""

from __future__ import annotations

import gc
import os

from ..adapters.trial_support import gpu_counters, heap_readers
from ..counters import procfs
from ..counters.allocators import MallocHeap, PythonHeap
from ..inspection import clone
from ..inspection.snapshot import Request, take_snapshot
from ..inspection.tracing_windows import ObjectWindow
from ..resources import UNSHARED_PAGES
from ..settings import COPY_SECONDS
from .messages import Orders, Watch
from .preload import Preloaded


class TurnWatcher:
    """Is called at each iteration, or turn, and does what its `Watch` asks for at that one."""

    def __init__(self, orders: Orders, watch: Watch, older: Preloaded) -> None:
        self._orders = orders
        self._watch = watch
        self._older = older
        self._gauges = (procfs.status, MallocHeap().read, PythonHeap().read, gpu_counters)
        self._tracer = ObjectWindow()
        self._window: ObjectWindow | None = None
        self._turns = self._level = 0
        self._is_flat = False
        os.register_at_fork(after_in_child=self._begin_again)

    def turn(self) -> None:
        self._turns += 1
        turn, watch = self._turns, self._watch
        if turn == 1:
            self._orders.report("begun")
        if turn - 1 == watch.most_turns:
            self._orders.report("overrun")
        if self._is_flat:
            return
        if turn == watch.count_at:
            self._level = self._count()
        if turn == watch.first_at:
            rise = self._count() - self._level
            self._is_flat = watch.least_rise is not None and rise < watch.least_rise
            if self._is_flat:
                self._orders.report("decided")
                return
            self._snapshot(earlier=None)
        if turn == watch.trace_at:
            self._window = self._tracer
            self._window.open()
        if turn == watch.last_at:
            if self._window is None:  # tracing swells every counter
                self._count()
            self._snapshot(earlier=watch.first_at)
            self._close_window()
            self._orders.report("decided")

    def _begin_again(self) -> None:
        self._turns = self._level = 0
        self._is_flat = False
        self._close_window()

    def _close_window(self) -> None:
        if self._window:
            self._window.close()
        self._window = None

    def _count(self) -> int:
        if self._watch.collect and gc.isenabled():
            gc.collect()
        values = {name: value for gauge in self._gauges for name, value in gauge().items()}
        if set(UNSHARED_PAGES.counters) <= set(self._watch.counters):
            values.update(procfs.sharing(os.getpid()))
        self._orders.report("counters", turn=self._turns, values=values)
        return sum(values.get(name, 0) for name in self._watch.counters)

    def _snapshot(self, earlier: int | None) -> None:
        stem = os.path.join(self._orders.notes, str(os.getpid()))
        header = {"step": self._turns, "gc_enabled": gc.isenabled()}

        def take(copy: clone.Copy) -> None:
            request = Request(
                journal_path=f"{stem}-{self._turns}.snapshot",
                header=header,
                table_path=f"{stem}-{self._turns}.table",
                earlier=[(f"{stem}-{earlier}.table", 0)] if earlier else [],
                sizer_path=self._orders.sizer_path,
                readers=heap_readers(),
                windows=[self._window] if self._window else [],
                lists_largest=False,
                scope=self._older.scope(self._watch.library_root),
            )
            take_snapshot(request, copy)

        copy = clone.run_in_copy(take, procfs.status().get("anon", 0))
        copy.wait_while_busy(lambda: copy.stage >= clone.DONE, COPY_SECONDS)
