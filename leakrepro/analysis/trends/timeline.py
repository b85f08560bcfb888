"""A rank's axis: its steps if it has any, else seconds. All of its series are laid on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leakrepro.analysis.trends.series import Series
from leakrepro.probe.recording.journal import TIMER
from leakrepro.record.journal_reader import Array, Event, JournalReader
from leakrepro.record.run import Rank, counted_clock

MIN_STEPS = 30
MIN_SECONDS = 3.0
_IMPORT_BURST = 10
_COUNTED = {
    "optimizer": "optimizer steps",
    "loop": "turns of the loop at {where}",
    "loader": "loader batches",
    "line": "passes of {where}",
    "call": "calls of leakrepro.step()",
}


@dataclass(frozen=True)
class Timeline:
    track: JournalReader
    clock: int
    counted: str | None
    steps: int | None
    times: Array
    positions: Array
    # Where the loop is, if the run was stopped in one that may be set-up.
    unproven_loop: str | None = None

    @property
    def has_steps(self) -> bool:
        return self.clock != TIMER

    @property
    def unit(self) -> str:
        return "step" if self.has_steps else "second"

    @property
    def misses_turns(self) -> bool:
        """Loops stopped being watched, and nothing else counts the steps."""
        clock = counted_clock(self.track)
        by_loops = clock is None or clock["source"] in ("loop", "line")
        return by_loops and bool(self.track.events("loops-unwatched"))

    @property
    def is_long_enough(self) -> bool:
        if len(self.positions) < 2:
            return False
        return bool(self.positions[-1] >= (MIN_STEPS if self.has_steps else MIN_SECONDS))

    def share_at(self, time: float) -> float:
        """How far through the run a moment lies, from 0 to 1."""
        return float(np.interp(time, self.times, self.positions) / self.positions[-1])

    def step_at(self, time: float) -> int | None:
        """The step that was under way at a moment; 0 until the first had been counted."""
        if not self.has_steps:
            return None
        # Samples are timed to 10 microseconds.
        if time <= self.times[0] + 1e-4:
            return 0
        return int(np.ceil(np.interp(time, self.times, self.positions) - 1e-3))

    def seconds_each(self, since: float) -> float:
        """The mean length of a step from this position on."""
        wanted = self.positions[1:] > min(since, self.positions[-2])
        undisturbed = wanted.copy()
        inspections = [event["start"] for event in self.track.events("pause")]
        inspections += [event["time"] for event in self.track.events("snapshot")]
        gaps = np.searchsorted(self.times, inspections) - 1
        undisturbed[gaps[(gaps >= 0) & (gaps < len(wanted))]] = False
        used = undisturbed if undisturbed.any() else wanted
        seconds = np.diff(self.times)[used].sum() / np.diff(self.positions)[used].sum()
        return max(float(seconds), 1e-9)

    def series(self, track: JournalReader, values: Array, clock: int | None = None) -> Series:
        """A column of any track. The rank's own is read at its steps, others by their time."""
        times = track.column("time")
        keep = (times >= self.times[0]) & (times <= self.times[-1])
        clock = self.clock if track is self.track else clock
        if clock is not None:
            keep &= track.column("clock") == clock
        times = times[keep]
        is_own = np.array_equal(times, self.times)
        x = self._own_axis if is_own else np.interp(times, self.times, self.positions)
        return Series.of(x, values[keep])

    @cached_property
    def _own_axis(self) -> Array:
        """Most of a rank's series share it."""
        return np.asarray(np.interp(self.times, self.times, self.positions))


def rank_timeline(rank: Rank) -> Timeline:
    stop, last_step = rank.node.last("stop"), rank.node.journal.header["steps"]
    timeline = make_timeline(rank.stepping_track, last_step, stop["time"] if stop else None)
    if timeline.counted and timeline.track is not rank.track:
        return replace(timeline, counted=f"{timeline.counted} in a worker")
    return timeline


def make_timeline(
    track: JournalReader, last_step: int | None, stopped_at: float | None
) -> Timeline:
    ending = track.last("end")
    until = min(stopped_at or np.inf, ending["time"] if ending else np.inf)
    clocks, steps, times = (track.column(name) for name in ("clock", "step", "time"))
    clock = counted_clock(track)
    if clock:
        keep = (clocks == clock["id"]) & (times <= until) & (steps <= (last_step or np.inf))
        end = until if np.isfinite(until) else track.latest("time") or 0.0
        if keep.any() and not _was_only_set_up(clock, times[keep], end):
            # Not every step is sampled, but the last words of a process carry its count.
            final = track.last("exception") or ending or {}
            total = min(max(steps[keep][-1], final.get("step", 0)), last_step or np.inf)
            counted = _COUNTED[clock["source"]].format(where=clock["where"])
            unproven = clock["where"] if clock["provisional"] and stopped_at else None
            axis = (times[keep], steps[keep])
            return Timeline(track, clock["id"], counted, int(total), *axis, unproven)

    keep = (clocks == TIMER) & (times <= until)
    if track.last("gone"):
        keep &= times <= _before_teardown(times, track.column("anon"))
    times = _between_imports(times[keep], track.column("modules")[keep])
    return Timeline(track, TIMER, None, None, times, times - times[:1])


def _before_teardown(times: Array, anon: Array) -> float:
    """From outside, the end of the script shows only as memory that is given back."""
    late = times >= times.max(initial=0) - max(2.0, 0.1 * np.ptp(times) if len(times) else 0)
    late &= np.isfinite(anon)
    return float(times[late][::-1][np.argmax(anon[late][::-1])]) if late.any() else np.inf


def _between_imports(times: Array, modules: Array) -> Array:
    """The longest stretch without a burst of imports, whose growth is no leak."""
    stretches = np.split(times, np.flatnonzero(np.diff(modules) >= _IMPORT_BURST) + 1)
    return max(stretches, key=lambda stretch: stretch[-1] - stretch[0] if len(stretch) else 0)


def _was_only_set_up(clock: Event, times: Array, end: float) -> bool:
    """A loop that was over early, after which the program worked long without one."""
    afterwards = end - times[-1]
    return bool(clock["provisional"] and afterwards > max(2.0, 2 * (times[-1] - times[0])))
