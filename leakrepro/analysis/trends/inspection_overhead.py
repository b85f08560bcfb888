"""Keeps what a tracing window or a snapshot leaves behind out of the fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.trends.series import Series
from leakrepro.record.events import Pause, SnapshotStarted

# A tracer's buffers may be released a few samples late.
_SAMPLES_AFTER = 2


def without_inspection_overhead(series: Series, source: Source) -> Series:
    """Bridges each inspection, unless it holds a stair like those seen outside them."""
    if len(series) < 2 + _SAMPLES_AFTER:
        return series
    excess = np.diff(series.y) - series.drift * np.diff(series.x)
    inspections = list(_inspections(series, source))
    elsewhere = excess.copy()
    for gaps, _ in inspections:
        elsewhere[gaps] = 0
    # A rise that came with an import happens once, so no window can hold another like it.
    modules = source.series("modules")
    if len(modules):
        elsewhere[np.diff(np.interp(series.x, modules.x, modules.y)) > 0] = 0
    elsewhere = elsewhere[series.x[1:] > series.at_share(thresholds.START_UP_SHARE)]

    removed = np.zeros(len(excess))
    for gaps, most in inspections:
        shift = excess[gaps].sum()
        is_usual = shift and np.any(np.abs(elsewhere / shift - 1) < 0.5)
        if thresholds.NOISE_FACTOR * series.noise < abs(shift) < most and not is_usual:
            removed[gaps] = excess[gaps]
    return Series(series.x, series.y - np.concatenate([[0], np.cumsum(removed)]))


def _inspections(series: Series, source: Source) -> Iterator[tuple[slice, int]]:
    """The gaps between samples that each one touches, and the most that it leaves behind."""
    timeline = source.timeline

    def gaps(began: float, ended: float, later: int) -> slice:
        start, end = np.interp([began, ended], timeline.times, timeline.positions)
        first = int(np.searchsorted(series.x, start, side="right")) - 1
        return slice(max(first, 0), int(np.searchsorted(series.x, end)) + later)

    for journal in (process.inside for process in source.processes if process.inside):
        pauses = [(pause.start, pause.end) for pause in journal.events(Pause)]
        for start, end in pauses:
            yield gaps(start, end, _SAMPLES_AFTER), thresholds.MOST_OF_A_WINDOW
        for snapshot in journal.events(SnapshotStarted):
            time = snapshot.time
            if not any(start <= time <= end for start, end in pauses):
                yield gaps(time, time + snapshot.seconds, 0), thresholds.MOST_OF_A_SNAPSHOT
