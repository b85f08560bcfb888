"""Decides which source of steps counts: one that the user gave, else optimizers, else loops."""

from __future__ import annotations

import sys
from threading import get_ident
from time import monotonic
from types import FrameType

from ..hooking.fault_isolation import guarded
from ..recording.recorder import Recorder
from .loop_markers import LineMark, LoopMarks
from .loops import Loop
from .main_loop import YOUNG_ITERATIONS, MainLoopPicker
from .monitoring_watcher import MonitoringWatcher
from .optimizers import OptimizerSteps
from .settrace_watcher import SettraceWatcher
from .step_clock import Clock


class StepCounter:
    """Receives a rank's step calls, optimizer steps and batches, and counts the best source."""

    def __init__(self, recorder: Recorder, step_at: tuple[str, int] | None) -> None:
        self._recorder = recorder
        self._line_given = step_at is not None
        self._picker = MainLoopPicker(recorder, LineMark(*step_at) if step_at else LoopMarks())
        watcher = MonitoringWatcher if hasattr(sys, "monitoring") else SettraceWatcher
        self.watcher: MonitoringWatcher | SettraceWatcher = watcher(self._picker)
        self._watching = True
        self._thread = get_ident()
        self._calls = Clock("call")
        self._optimizer = Clock("optimizer")
        self._optimizer_steps = OptimizerSteps()
        self._loader = Loop("loader")

    def stop_watching_loops(self) -> None:
        if self._watching:
            self._watching = False
            self._picker.closed_until = float("inf")
            self.watcher.stop()

    @guarded("counting steps")
    def step_called(self) -> None:
        if not self._line_given:
            self.stop_watching_loops()
            self._recorder.advance(self._calls, 1)

    @guarded("counting steps")
    def optimizer_stepped(self, optimizer: object) -> None:
        if self._line_given or self._calls.steps:
            return
        steps = self._optimizer_steps.steps_in_call(optimizer)
        if self._watching:
            # After only a few updates, a loop that begins later may still be the main one.
            self._picker.closed_until = monotonic()
            if self._optimizer.steps >= YOUNG_ITERATIONS:
                self.stop_watching_loops()
        if steps:
            self._recorder.advance(self._optimizer, steps)

    @guarded("counting steps")
    def batch_loaded(self, frame: FrameType) -> None:
        if self._watching and not self._line_given and get_ident() == self._thread:
            self._picker.count_iteration(self._loader, frame)
