"""A rank's axis: its steps if it has any, else seconds. All of its series are laid on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.thresholds import MIN_SECONDS, MIN_STEPS
from leakrepro.analysis.trends.series import Series
from leakrepro.probe.recording.journal import TIMER
from leakrepro.record.events import (
    End,
    Exit,
    Gone,
    LoopsUnwatched,
    Pause,
    Raised,
    SnapshotStarted,
    Stop,
)
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.process import CountedClock, counted_clock
from leakrepro.record.run import Rank
from leakrepro.record.samples import Array


@dataclass(frozen=True)
class Timeline:
    journal: JournalReader
    clock: int
    # What the steps are, such as an optimizer's.
    counted: Remark | None
    steps: int | None
    times: Array
    positions: Array
    # Where the loop is, if the record ends in one that may be set-up.
    unproven_loop: str | None = None
    # Whether this is the time after the rank's main timeline.
    is_final_phase: bool = False

    @property
    def has_steps(self) -> bool:
        return self.clock != TIMER

    @property
    def unit(self) -> str:
        return "step" if self.has_steps else "second"

    @property
    def misses_turns(self) -> bool:
        """Whether loops stopped being watched, and nothing else counts the steps."""
        clock = counted_clock(self.journal)
        by_loops = clock is None or clock.source in ("loop", "line")
        return by_loops and bool(self.journal.events(LoopsUnwatched))

    @property
    def is_long_enough(self) -> bool:
        if len(self.positions) < 2:
            return False
        return bool(self.positions[-1] >= (MIN_STEPS if self.has_steps else MIN_SECONDS))

    def share_at(self, time: float) -> float:
        """How far through the run a moment lies, from 0 to 1."""
        return float(np.interp(time, self.times, self.positions) / self.positions[-1])

    def time_at(self, position: float) -> float:
        return float(np.interp(position, self.positions, self.times))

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
        inspections = [event.start for event in self.journal.events(Pause)]
        inspections += [event.time for event in self.journal.events(SnapshotStarted)]
        gaps = np.searchsorted(self.times, inspections) - 1
        undisturbed[gaps[(gaps >= 0) & (gaps < len(wanted))]] = False
        used = undisturbed if undisturbed.any() else wanted
        seconds = np.diff(self.times)[used].sum() / np.diff(self.positions)[used].sum()
        return max(float(seconds), 1e-9)

    def series(self, journal: JournalReader, values: Array, clock: int | None = None) -> Series:
        """Lays a column on this axis: the rank's own by its steps, another journal's by time."""
        times = journal.column("time")
        keep = (times >= self.times[0]) & (times <= self.times[-1])
        clock = self.clock if journal is self.journal else clock
        if clock is not None:
            keep &= journal.column("clock") == clock
        times = times[keep]
        is_own = np.array_equal(times, self.times)
        x = self._own_axis if is_own else np.interp(times, self.times, self.positions)
        return Series.of(x, values[keep])

    @cached_property
    def _own_axis(self) -> Array:
        """The positions of the rank's own samples, which most of its series share."""
        return np.asarray(np.interp(self.times, self.times, self.positions))


def rank_timeline(rank: Rank) -> Timeline:
    stop, last_step = rank.node.last(Stop), rank.node.journal.header.steps
    stopped_at = stop.time if stop else np.inf if is_running(rank) else None
    timeline = make_timeline(rank.stepping_journal, last_step, stopped_at)
    if timeline.counted and timeline.journal is not rank.journal:
        return replace(timeline, counted=Remark("counted/in-worker", counted=timeline.counted))
    return timeline


def is_running(rank: Rank) -> bool:
    """Whether the record has no end, because the job goes on or its supervisor was killed."""
    node = rank.node
    has_ended = node.last(Exit) or node.last(Stop) or rank.main.last(End) or rank.main.last(Gone)
    return bool(node.journal.header.mode and node.is_supervised and not has_ended)


def final_phase(rank: Rank, timeline: Timeline) -> Timeline | None:
    """The time after the last step, or after the last import of a job without steps."""
    journal, stop, ending = timeline.journal, rank.node.last(Stop), timeline.journal.last(End)
    times = journal.column("time")
    keep = (journal.column("clock") == TIMER) & (times > timeline.times[-1])
    keep &= times <= min((event.time for event in (stop, ending) if event), default=np.inf)
    if keep.sum() < thresholds.MIN_SAMPLES or (stop and stop.reason == "steps"):
        return None
    # The last samples may be from after the script's variables were freed.
    anon = journal.column("anon")[keep]
    keep[np.flatnonzero(keep)[-2:][anon[-2:] < anon[-3]]] = False
    times = _between_imports(times[keep], journal.column("modules")[keep])
    if len(times) < thresholds.MIN_SAMPLES or (stop and _is_like_an_earlier_pause(timeline, times)):
        return None
    return Timeline(journal, TIMER, None, None, times, times - times[0], is_final_phase=True)


def _is_like_an_earlier_pause(timeline: Timeline, phase: Array) -> bool:
    """Such a phase, as a validation, was judged with the steps around it."""
    times, anon = (timeline.journal.column(name) for name in ("time", "anon"))

    def rise(start: float, end: float) -> float:
        inside = anon[(times >= start) & (times <= end) & np.isfinite(anon)]
        return float(inside.max() - inside[0]) if len(inside) else 0.0

    least_rise = rise(phase[0], phase[-1]) / thresholds.PATIENCE
    as_long = np.flatnonzero(thresholds.PATIENCE * np.diff(timeline.times) > np.ptp(phase))
    return any(rise(*timeline.times[at : at + 2]) >= least_rise for at in as_long)


def make_timeline(
    journal: JournalReader, last_step: int | None, stopped_at: float | None
) -> Timeline:
    ending = journal.last(End)
    until = min(stopped_at or np.inf, ending.time if ending else np.inf)
    clocks, steps, times = (journal.column(name) for name in ("clock", "step", "time"))
    clock = counted_clock(journal)
    if clock:
        keep = (clocks == clock.id) & (times <= until) & (steps <= (last_step or np.inf))
        end = until if np.isfinite(until) else journal.latest("time") or 0.0
        if keep.any() and not _was_only_set_up(clock, times[keep], end):
            # Not every step is sampled, but the last words of a process carry its count.
            final = journal.last(Raised) or ending
            total = min(max(steps[keep][-1], final.step if final else 0), last_step or np.inf)
            counted = Remark(f"counted/{clock.source}", where=clock.where)
            unproven = clock.where if clock.provisional and stopped_at else None
            axis = (times[keep], steps[keep])
            return Timeline(journal, clock.id, counted, int(total), *axis, unproven)

    keep = (clocks == TIMER) & (times <= until)
    if journal.last(Gone):
        keep &= times <= _before_teardown(times, journal.column("anon"))
    times = _between_imports(times[keep], journal.column("modules")[keep])
    return Timeline(journal, TIMER, None, None, times, times - times[:1])


def _before_teardown(times: Array, anon: Array) -> float:
    """When the script ended, which from outside shows only as memory being freed."""
    late = times >= times.max(initial=0) - max(
        thresholds.TEARDOWN_SECONDS, thresholds.TEARDOWN_SHARE * np.ptp(times) if len(times) else 0
    )
    late &= np.isfinite(anon)
    return float(times[late][::-1][np.argmax(anon[late][::-1])]) if late.any() else np.inf


def _between_imports(times: Array, modules: Array) -> Array:
    """The longest stretch without a burst of imports, whose growth is no leak."""
    stretches = np.split(times, np.flatnonzero(np.diff(modules) >= thresholds.IMPORT_BURST) + 1)
    return max(stretches, key=lambda stretch: stretch[-1] - stretch[0] if len(stretch) else 0)


def _was_only_set_up(clock: CountedClock, times: Array, end: float) -> bool:
    """Whether the loop was over early, and the program then worked long without one."""
    afterwards = end - times[-1]
    return bool(
        clock.provisional
        and afterwards > max(thresholds.SECONDS_AFTER_SET_UP, 2 * (times[-1] - times[0]))
    )
