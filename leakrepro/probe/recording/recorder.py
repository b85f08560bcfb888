"""Takes a process's samples: at step boundaries if there are any, else by time."""

from __future__ import annotations

import gc
import resource
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, process_time, sleep, thread_time

from ..counters import procfs
from ..hooking.fault_isolation import guarded
from ..steps.step_clock import Clock
from .journal import TIMER, Journal

Gauge = Callable[[], "dict[str, int] | None"]

# Sampling may take this share of a clock's time, after a credit that lets a short loop be seen.
TIME_SHARE = 0.005
COUNTED_CREDIT_SECONDS = 0.2
RIVAL_CREDIT_SECONDS = 0.01
# Every step is sampled up to here, about every second step up to twice as far, and so on.
DENSE_STEPS = 400
_GOLDEN_RATIO = 0.6180339887
_LEAST_CREDIT_SHARE = 1 / 16
# With the credit used up, a second one still buys a sample whenever the steps have grown by this
# share. Else a quick loop's last tenth, where a leak may begin, would have none.
_WIDEST_GAP_SHARE = 0.015
LONGEST_GAP_SECONDS = 1.0
# After a pause of this many steps, another phase of the program has begun, and the timer samples
# it: often at first, and then this many times in as long as the phase has lasted.
_STEPS_OF_A_PAUSE = 4
_LEAST_PAUSE_SECONDS = 0.1
_SAMPLES_IN_A_PHASE = 200
_SECONDS_FOR_THE_TIMER = 0.01
_READINGS_AT_REST = 4
_MOST_DOUBTFUL_READINGS = 25
PEAK_FACTOR = 1.02
# Asking for the peak is a system call, which a step shorter than this would feel.
_SECONDS_BETWEEN_PEAKS = 0.002


def _interpreter() -> dict[str, int]:
    return {
        "modules": len(sys.modules),
        "major_faults": resource.getrusage(resource.RUSAGE_SELF).ru_majflt,
        "fd_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    }


def stride_at(step: int, credit_left: float = 1.0) -> int:
    """The steps until the next sample. It varies, or it could skip every trough of a sawtooth.

    It widens as the credit runs low, so that the end of a quick loop is sampled too.
    """
    thrift = int(1 / max(credit_left, _LEAST_CREDIT_SHARE)) - 1
    return 1 + int((step * step * _GOLDEN_RATIO) % 1 * max(2 * (step // DENSE_STEPS) + 1, thrift))


class Recorder:
    """Reads the gauges when a sample is due, and writes it to the journal."""

    def __init__(self, journal: Journal, gauges: list[Gauge], last_step: int | None) -> None:
        self.journal = journal
        self.gauges = [procfs.status, _interpreter, *gauges]
        self.counted: Clock | None = None
        self.last_step = last_step
        self._nature = (False, False)
        self.last_step_time = 0.0
        self._clocks = 0
        self._busy = threading.Lock()
        self._started = self._last_sample = monotonic()
        self._timer_due = 0.0
        # Told of the counted clock's sampled steps, after the sample.
        self.at_step: Callable[[Clock, dict[str, int] | None], None] | None = None
        self._paused_at: float | None = None
        self._next_peak = self._peak_due = 0.0
        self._own: dict[str, int] = {}
        # The background thread's id, while it is awake and may have a file open.
        self.thread_at_work: int | None = None
        self._descriptors = 0

    def count(self, clock: Clock) -> None:
        """Makes this clock the one whose steps the report counts."""
        if clock is not self.counted or (clock.is_provisional, clock.calls_model) != self._nature:
            self.counted, self._nature = clock, (clock.is_provisional, clock.calls_model)
            clock.due_step = 0
            clock_id = self._introduce(clock)
            self.journal.event(
                "counting",
                clock=clock_id,
                provisional=clock.is_provisional,
                calls_model=clock.calls_model,
            )

    def advance(self, clock: Clock, steps: int) -> None:
        """Counts steps of a clock that outranks all others."""
        clock.steps += steps
        self.count(clock)
        self.tick(clock)

    def tick(self, clock: Clock) -> None:
        """Takes a sample if one is due. A clock calls this at every step, after counting it."""
        now = self.last_step_time = monotonic()
        if clock.steps >= clock.due_step or now >= clock.due_time:
            sample = self._sample_step(clock)
            if self.at_step and clock is self.counted:
                self.at_step(clock, sample)
        elif now >= self._peak_due and clock is self.counted and not clock.is_hot:
            self._peak_due = now + _SECONDS_BETWEEN_PEAKS
            self._look_for_peak()

    @guarded("recording a peak")
    def _look_for_peak(self) -> None:
        """Records a new high-water mark of RSS at a step that is not sampled."""
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 >= self._next_peak:
            # That figure is cheap, but a process inherits it from the one that started it.
            peak = procfs.status()["peak_rss"]
            self.journal.event("peak", time=monotonic(), step=self.steps, rss=peak)
            inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            self._next_peak = PEAK_FACTOR * max(peak, inherited)

    def pause(self) -> None:
        """Stops sampling until `resume`, since tracing swells every counter."""
        self._paused_at = monotonic()

    def resume(self) -> None:
        self.journal.event("pause", start=self._paused_at, end=monotonic())
        self._paused_at = None

    @contextmanager
    def own_cost(self, counters: Sequence[str]) -> Iterator[None]:
        """Leaves what is allocated inside this block out of later samples, as the probe's own."""
        before, collecting = self._read_at_rest(), gc.isenabled()
        gc.disable()  # a collection would free the program's garbage, and charge that to the probe
        try:
            yield
        finally:
            after = self._read_at_rest()
            for name in before.keys() & after.keys() & set(counters):
                self._own[name] = self._own.get(name, 0) + after[name] - before[name]
            if collecting:
                gc.enable()

    def _read_at_rest(self) -> dict[str, int]:
        """The lowest of several readings: another thread may have a file open for a moment."""
        lowest, doubtful, readings = self._read_gauges(), 0, 1
        while readings < _READINGS_AT_REST and doubtful < _MOST_DOUBTFUL_READINGS:
            sleep(0.002)
            is_ours_at_work = self.thread_at_work not in (None, threading.get_ident())
            readings, doubtful = readings + (not is_ours_at_work), doubtful + is_ours_at_work
            lowest = {name: min(n, lowest.get(name, n)) for name, n in self._read_gauges().items()}
        return lowest

    def idle(self) -> dict[str, int] | None:
        """Takes a sample by the timer, if no step has done so lately. Runs in the background."""
        now = monotonic()
        pause, clock = now - max(self.last_step_time, self._started), self.counted
        quiet = min(pause / _SAMPLES_IN_A_PHASE, LONGEST_GAP_SECONDS)
        if clock:
            step = (self.last_step_time - clock.first_sample_time) / max(clock.steps - 1, 1)
            if pause < max(_STEPS_OF_A_PAUSE * step, _LEAST_PAUSE_SECONDS):
                quiet = LONGEST_GAP_SECONDS
        if now < self._timer_due or now - self._last_sample < quiet:
            return None
        own_time = thread_time()
        sample = self._sample(
            TIMER, self.steps, cpu_microseconds=int(1e6 * (process_time() - own_time))
        )
        self._timer_due = now + (thread_time() - own_time) / TIME_SHARE
        return sample

    @property
    def steps(self) -> int:
        return self.counted.steps if self.counted else 0

    def read(self) -> dict[str, int]:
        at_work = self.thread_at_work
        values = self._read_gauges()
        if "fds" in values:
            # While it waits for the GIL, that thread can hold its file for several samples.
            may_be_ours = (at_work or self.thread_at_work) not in (None, threading.get_ident())
            if may_be_ours and values["fds"] == self._descriptors + 1:
                del values["fds"]
            else:
                self._descriptors = values["fds"]
        for name, size in list(self._own.items()):
            if name in values:
                values[name] -= size
        return values

    def _read_gauges(self) -> dict[str, int]:
        values: dict[str, int] = {}
        for gauge in self.gauges:
            values.update(gauge() or {})
        return values

    @guarded("sampling")
    def _sample_step(self, clock: Clock) -> dict[str, int] | None:
        start = monotonic()
        clock.first_sample_time = clock.first_sample_time or start
        age = start - clock.first_sample_time
        credit = COUNTED_CREDIT_SECONDS if clock is self.counted else RIVAL_CREDIT_SECONDS
        left = credit + TIME_SHARE * age - clock.sampling_seconds
        clock.due_step = clock.steps + stride_at(clock.steps, left / credit)
        if self.last_step and clock.steps < self.last_step:
            clock.due_step = min(clock.due_step, self.last_step)

        is_overdue = clock.steps >= (1 + _WIDEST_GAP_SHARE) * clock.sampled_step
        may_overdraw = is_overdue and clock is self.counted and left > -credit
        if left < 0 and clock.steps != self.last_step and not may_overdraw:
            clock.due_time = start + (clock.sampling_seconds - credit) / TIME_SHARE - age
            return None
        clock.due_time = start + LONGEST_GAP_SECONDS  # stands if the sample fails
        cpu_start = thread_time()  # on a busy machine, wall time is mostly other processes'
        sample = self._sample(self._introduce(clock), clock.steps)
        cost = thread_time() - cpu_start
        clock.sampling_seconds += cost
        clock.sampled_step = clock.steps
        clock.due_time = start + min(max(2 * cost / TIME_SHARE, age / 500), LONGEST_GAP_SECONDS)
        return sample

    def _sample(self, clock_id: int, step: int, **more: int) -> dict[str, int] | None:
        # The background thread needs the GIL to finish, and could cost a quick loop every sample.
        # Any other holder may be this very thread, interrupted by a signal handler.
        may_wait = self.thread_at_work not in (None, threading.get_ident())
        patience = _SECONDS_FOR_THE_TIMER if may_wait else 0
        if self._paused_at is not None or not self._busy.acquire(timeout=patience):
            return None
        try:
            self._last_sample = monotonic()
            values = self.read()
            self.journal.sample(clock_id, step, self._last_sample, values | more)
            return values
        finally:
            self._busy.release()

    def _introduce(self, clock: Clock) -> int:
        if clock.id is None:
            self._clocks += 1
            clock.id = self._clocks
            self.journal.event("clock", id=clock.id, source=clock.source, where=clock.where)
        return clock.id
