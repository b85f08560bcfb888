"""A rank's high-water marks, the steps that set them, and its usual levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leakrepro import units
from leakrepro.analysis.readings.reading import MIB
from leakrepro.analysis.results import Note
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.record.journal_reader import Array, JournalReader
from leakrepro.record.run import Process, Rank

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


def resident(track: JournalReader) -> Array:
    return track.column("anon") + track.column("file") + track.column("shm")


def highest_rss(process: Process) -> float | None:
    """The kernel keeps this mark, so a peak between two samples is not lost."""
    # On the way out, CUDA's libraries read 120 MiB of their own files.
    if at_the_end := (process.last("end") or {}).get("peak"):
        return float(at_the_end)
    marks = [track.highest("peak_rss") for track in process.tracks]
    marks += [event["rss"] for track in process.tracks for event in track.events("peak")]
    marks.append((process.last("gone") or {}).get("peak"))
    return max(filter(None, marks), default=None)


def host_levels(rank: Rank, timeline: Timeline) -> Levels:
    peak, tracks = highest_rss(rank.main), rank.main.tracks
    marks = [(track, "peak_rss") for track in tracks]
    steady = _steady(timeline, rank.track, resident(rank.track))
    # Where steps are sampled sparsely, the probe also notes each new mark at its very step.
    began = timeline.times.min() if len(timeline.times) else 0
    noted = [event for event in rank.track.events("peak") if event["time"] > began]
    steps = [event["step"] for event in noted if peak and event["rss"] >= _SAME_PEAK * peak]
    step = _step_of(peak, marks, timeline)
    return Levels(peak, None if step is None else min([step, *steps]), steady)


def gpu_levels(rank: Rank, timeline: Timeline) -> Levels:
    """Of the fullest device: by torch's allocator, or else by the driver's samples."""
    for mark, level in ((".peak", ".allocated"), (".driver", ".driver")):
        columns = [(t, name) for t in rank.main.tracks for name in t.columns if name.endswith(mark)]
        if columns:
            track, name = max(columns, key=lambda column: column[0].highest(column[1]) or 0)
            peak = track.highest(name)
            steady = _steady(timeline, track, track.column(name.replace(mark, level)))
            return Levels(peak, _step_of(peak, [(track, name)], timeline), steady)
    return Levels()


def peak_notes(rank: Rank, timeline: Timeline, levels: Levels) -> Iterator[Note]:
    """A peak far above the usual level decides whether the job fits, though it is no leak."""
    if levels.peak is None or levels.steady is None:
        return
    # A rank that grows ends at its peak.
    level = max(levels.steady, *timeline.series(rank.track, resident(rank.track)).y[-1:])
    if levels.peak >= max(level * _NOTEWORTHY_RATIO, level + _NOTEWORTHY_EXCESS):
        reason = (
            f"peaked at {units.size(levels.peak)}{at_step(levels.peak_step)}, "
            f"against a usual {units.size(levels.steady)}"
        )
        yield Note("peak", reason, rank.number, "main", "host")


def at_step(step: int | None) -> str:
    if step is None:
        return ""
    return f" at step {step:,}" if step else " before the first step"


def _step_of(
    peak: float | None, marks: list[tuple[JournalReader, str]], timeline: Timeline
) -> int | None:
    if not peak:
        return None
    # Steps are uneven, so a moment between two samples is laid to a step only if none shows it.
    for track, name in marks:
        if track is timeline.track and timeline.has_steps:
            own = timeline.series(track, track.column(name))
            if len(steps := own.x[own.y >= _SAME_PEAK * peak]):
                return 0 if steps[0] == own.start else round(steps[0])
    near = [track.column("time")[track.column(name) >= _SAME_PEAK * peak] for track, name in marks]
    times = np.concatenate(near)
    return timeline.step_at(times.min()) if len(times) else None


def _steady(timeline: Timeline, track: JournalReader, values: Array) -> float | None:
    """The median of the run's second half."""
    if not len(timeline.times):
        return None
    series = timeline.series(track, values)
    return median(series.since(series.at_share(0.5)).y) if len(series) else None
