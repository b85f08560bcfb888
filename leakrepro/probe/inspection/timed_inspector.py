"""Takes snapshots by time, from the background thread, while a rank makes no steps."""

from __future__ import annotations

import sys
import threading
from time import monotonic

from ..recording.journal import TIMER
from ..recording.recorder import Recorder
from ..resources import MIB
from ..steps.step_clock import Clock
from .inspector import Inspector

# Shorter pauses are a checkpoint or a gap between imports, and are too short to be judged.
_QUIET_SECONDS = 1.0
# A pause no longer than this many times an earlier one is the next validation.
_USUAL_PAUSE = 2
# As many new modules as this are an import, whose growth is no leak.
_IMPORT_BURST = 10
# Loading data grows too, and a job has a few such phases.
_MOST_PHASES = 4
_SECONDS_TO_END = 3.0
# A process that only waits, as a launcher does, creeps up by less.
_LEAST_GROWTH = 2 * MIB
# So many ticks do not wait for a sample, so that a phase of a few seconds gets its snapshots.
_QUICK_TICKS = 64


class TimedInspector:
    """Gives an inspector of its own one tick for each sample by the timer."""

    def __init__(self, recorder: Recorder, inspector: Inspector, of_steps: Inspector) -> None:
        self._recorder = recorder
        self.inspector = inspector
        self._of_steps = of_steps
        self._clock: Clock | None = None
        self._modules = len(sys.modules)
        self._last_step = 0.0
        self._quiet_since = monotonic()
        self._quiet_level: int | None = None
        self._longest_pause = 0.0
        self._phases = 0
        self._at_work = threading.Lock()

    def idle(self, sample: dict[str, int] | None) -> None:
        if self._at_work.acquire(blocking=False):
            try:
                self._tick(sample)
            finally:
                self._at_work.release()

    def end(self) -> None:
        """Called at exit: no window may open, and no copy be made, while Python shuts down."""
        self._at_work.acquire(timeout=_SECONDS_TO_END)
        self.inspector.at_exit()

    def _tick(self, sample: dict[str, int] | None) -> None:
        now, last_step, modules = monotonic(), self._recorder.last_step_time, len(sys.modules)
        has_stepped = last_step != self._last_step
        if has_stepped or modules >= self._modules + _IMPORT_BURST or self._waits_for_an_import():
            if self._last_step and has_stepped:
                self._longest_pause = max(self._longest_pause, last_step - self._last_step)
            self._last_step, self._quiet_since, self._quiet_level = last_step, now, None
            self._end_phase()
        self._modules = modules
        self.inspector.idle()
        if self._clock is None and self._may_begin(now) and self._has_grown(sample):
            self._clock = Clock("timer")
            self._clock.id, self._clock.first_sample_time = TIMER, now
        if self._clock and (
            sample or self.inspector.is_tracing or self._clock.steps < _QUICK_TICKS
        ):
            self._clock.steps += 1
            self.inspector.at_step(self._clock, sample)

    def _waits_for_an_import(self) -> bool:
        """A large native library takes seconds to load, and brings few modules."""
        frame = (
            None if self._clock else sys._current_frames().get(threading.main_thread().ident or 0)
        )
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        return frame is not None

    def _may_begin(self, now: float) -> bool:
        quiet = max(_QUIET_SECONDS, _USUAL_PAUSE * self._longest_pause)
        is_free = self._phases < _MOST_PHASES and not self._of_steps.is_busy
        return is_free and now - self._quiet_since > quiet

    def _has_grown(self, sample: dict[str, int] | None) -> bool:
        if not sample or "anon" not in sample:
            return False
        self._quiet_level = self._quiet_level or sample["anon"]
        return sample["anon"] - self._quiet_level >= _LEAST_GROWTH

    def _end_phase(self) -> None:
        if self._clock:
            self._phases += self.inspector.has_taken_snapshots
            self._clock = None
            self.inspector.start_over(None)
