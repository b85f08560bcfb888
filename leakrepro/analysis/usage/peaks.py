"""A rank's high-water marks, the steps that set them, and its usual levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leakrepro.analysis.readings.process_series import total
from leakrepro.analysis.readings.reading import MIB
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.probe.resources import RSS
from leakrepro.record.events import End, Gone, HighWaterMark
from leakrepro.record.journal_reader import JournalReader, ProcessJournal
from leakrepro.record.process import Process
from leakrepro.record.run import Rank
from leakrepro.record.samples import Array

# A mark that creeps up by less than this was set when it first came so near.
_SAME_PEAK = 0.995
_NOTEWORTHY_EXCESS = 64 * MIB
_NOTEWORTHY_RATIO = 1.2


@dataclass(frozen=True)
class Levels:
    peak: float | None = None
    # 0 if the peak came before the first step was counted; None without steps.
    peak_step: int | None = None
    steady: float | None = None


def resident(journal: JournalReader) -> Array:
    return total(journal, RSS)


def highest_rss(process: Process) -> float | None:
    """The process's highest RSS by the kernel's own record, which misses no short peak."""
    # On the way out, CUDA's libraries read 120 MiB of their own files.
    if (end := process.last(End)) and end.peak:
        return float(end.peak)
    marks = [journal.highest("peak_rss") for journal in process.journals]
    marks += [event.rss for journal in process.journals for event in journal.events(HighWaterMark)]
    if gone := process.last(Gone):
        marks.append(gone.peak)
    return max(filter(None, marks), default=None)


def host_levels(rank: Rank, timeline: Timeline) -> Levels:
    peak, journals = highest_rss(rank.main), rank.main.journals
    marks = [(journal, "peak_rss") for journal in journals]
    steady = _steady(timeline, rank.journal, resident(rank.journal))
    # Where steps are sampled sparsely, the probe also notes each new mark at its very step.
    began = timeline.times.min() if len(timeline.times) else 0
    noted = [event for event in rank.journal.events(HighWaterMark) if event.time > began]
    steps = [event.step for event in noted if peak and event.rss >= _SAME_PEAK * peak]
    step = _step_of(peak, marks, timeline)
    return Levels(peak, None if step is None else min([step, *steps]), steady)


def gpu_levels(rank: Rank, timeline: Timeline) -> Levels:
    """The levels of the fullest device: by the framework's allocator, or else by the driver."""
    for mark, level in ((".peak", ".allocated"), (".driver", ".driver")):
        columns = [
            (t, name) for t in rank.main.journals for name in t.columns if name.endswith(mark)
        ]
        if columns:
            journal, name = max(columns, key=lambda column: column[0].highest(column[1]) or 0)
            peak = journal.highest(name)
            steady = _steady(timeline, journal, journal.column(name.replace(mark, level)))
            return Levels(peak, _step_of(peak, [(journal, name)], timeline), steady)
    return Levels()


def peak_notes(rank: Rank, timeline: Timeline, levels: Levels) -> Iterator[Remark]:
    """A note on a peak far above the usual level: no leak, but it decides whether the job fits."""
    if levels.peak is None or levels.steady is None:
        return
    # A rank that grows ends at its peak.
    level = max(levels.steady, *timeline.series(rank.journal, resident(rank.journal)).y[-1:])
    if levels.peak >= max(level * _NOTEWORTHY_RATIO, level + _NOTEWORTHY_EXCESS):
        peak, step, usual = levels.peak, levels.peak_step, levels.steady
        yield Remark("peak", rank.number, "main", "host", peak=peak, step=step, usual=usual)


def _step_of(
    peak: float | None, marks: list[tuple[ProcessJournal, str]], timeline: Timeline
) -> int | None:
    if not peak:
        return None
    # Steps are uneven, so a moment between two samples is laid to a step only if none shows it.
    for journal, name in marks:
        if journal is timeline.journal and timeline.has_steps:
            own = timeline.series(journal, journal.column(name))
            if len(steps := own.x[own.y >= _SAME_PEAK * peak]):
                return 0 if steps[0] == own.start else round(steps[0])
    near = [
        journal.column("time")[journal.column(name) >= _SAME_PEAK * peak] for journal, name in marks
    ]
    times = np.concatenate(near)
    return timeline.step_at(times.min()) if len(times) else None


def _steady(timeline: Timeline, journal: JournalReader, values: Array) -> float | None:
    """The median of the run's second half."""
    if not len(timeline.times):
        return None
    series = timeline.series(journal, values)
    return median(series.since(series.at_share(0.5)).y) if len(series) else None
