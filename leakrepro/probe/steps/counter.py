"""Decides which source of steps counts: the user's word, then optimizers, then loops."""

from __future__ import annotations

import sys
from threading import get_ident
from time import monotonic
from types import FrameType

from ..hooking.fault_isolation import guarded
from ..recording.recorder import Recorder
from .clock import Clock
from .loops import Loop
from .main_loop import YOUNG_TURNS, MainLoopPicker
from .marks import LineMark, LoopMarks
from .monitoring import MonitoringWatcher
from .optimizers import OptimizerTurns
from .tracing import TracingWatcher


class StepCounter:
    def __init__(self, recorder: Recorder, step_at: tuple[str, int] | None) -> None:
        self._recorder = recorder
        self._line_given = step_at is not None
        self._contest = MainLoopPicker(recorder, LineMark(*step_at) if step_at else LoopMarks())
        watcher = MonitoringWatcher if hasattr(sys, "monitoring") else TracingWatcher
        self.watcher: MonitoringWatcher | TracingWatcher = watcher(self._contest)
        self._watching = True
        self._thread = get_ident()
        self._calls = Clock("call")
        self._optimizer = Clock("optimizer")
        self._optimizer_turns = OptimizerTurns()
        self._loader = Loop("loader")

    def stop_watching_loops(self) -> None:
        if self._watching:
            self._watching = False
            self._contest.closed_until = float("inf")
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
        steps = self._optimizer_turns.steps_in_call(optimizer)
        if self._watching:
            # After only a few updates, a loop that begins later may still be the main one.
            self._contest.closed_until = monotonic()
            if self._optimizer.steps >= YOUNG_TURNS:
                self.stop_watching_loops()
        if steps:
            self._recorder.advance(self._optimizer, steps)

    @guarded("counting steps")
    def batch_loaded(self, frame: FrameType) -> None:
        if self._watching and not self._line_given and get_ident() == self._thread:
            self._contest.turn(self._loader, frame)
