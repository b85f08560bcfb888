"""Finds how much memory a process held when it died, and whether the OOM killer ended it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from leakrepro.analysis.results import LastMemory
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.analysis.usage.peaks import highest_rss, resident
from leakrepro.probe.resources import MIB
from leakrepro.record.events import Gone
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.process import Process, counted_clock
from leakrepro.record.run import Node, Rank
from leakrepro.record.samples import Array

_LEAST_CHANGE = 24 * MIB
_LEAST_SHARE = 0.05
_LONGEST_SPIKE = 120.0  # seconds
# The kernel counts a kill before its victim has let go of its memory.
_SECONDS_TO_DIE = 1.0


def last_memory(
    rank: Rank, process: Process, reaped_peak: float | None = None
) -> LastMemory | None:
    """Its last RSS, and how it got there. `reaped_peak` is the peak that its parent was told."""
    journal = max(process.journals, key=lambda one: len(one.column("time")) > 0)
    rows, axis = _between_steps(rank, journal)
    life, marks, times = (
        Series.of(axis[rows], values[rows])
        for values in (resident(journal), journal.column("peak_rss"), journal.column("time"))
    )
    if not len(life):
        return None
    lately = max(life.at_share(0.85), np.interp(times.y[-1] - _LONGEST_SPIKE, times.y, times.x))
    early, late = map(float, np.interp([life.at_share(0.1), lately], life.x, life.y))
    gone = process.last(Gone)
    last = (gone and gone.rss) or float(life.y[-1])
    # The last poll may have missed a mark that was set only at the very end.
    peak = max(highest_rss(process) or 0, reaped_peak or 0)
    if not len(marks) or peak > 1.02 * np.interp(lately, marks.x, marks.y):
        last = max(last, peak)
    least = max(_LEAST_CHANGE, _LEAST_SHARE * late)
    if last - late >= max(least, late - early):
        return LastMemory(last, late, "spike")
    return LastMemory(last, early, "slow" if last - early >= least else "level")


def _between_steps(rank: Rank, journal: JournalReader) -> tuple[NDArray[np.bool_], Array]:
    """Selects the samples taken between steps, and gives every sample's step, or else its time."""
    clock, times, timeline = counted_clock(journal), journal.column("time"), rank_timeline(rank)
    if clock and (rows := journal.column("clock") == clock.id).any():
        return rows, journal.column("step")
    if timeline.has_steps and (rows := times <= timeline.times[-1]).any():
        return rows, np.interp(times, timeline.times, timeline.positions)
    return np.isfinite(times), times


def kernel_killed(node: Node, process: Process) -> bool | None:
    """Whether the kernel's count of OOM kills rose as it died; None if that is not known."""
    gone = process.last(Gone)
    if node.machine is None:
        return None
    counts = Series.of(node.machine.column("time"), node.machine.column("oom_kills"))
    last_alive = gone.last_alive if gone else process.last_seen
    dead = (gone.time or last_alive) if gone else last_alive + _SECONDS_TO_DIE
    after = counts.y[counts.x >= dead]
    if not len(after):
        return None
    before = counts.y[counts.x <= last_alive - _SECONDS_TO_DIE]
    return bool(after[0] > (before[-1] if len(before) else counts.y[0]))
