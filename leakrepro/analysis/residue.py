"""Keeps what a tracing window leaves behind out of the fit."""

from __future__ import annotations

import numpy as np

from leakrepro.analysis.reading import MIB
from leakrepro.analysis.series import Series
from leakrepro.analysis.sources import Source

_LARGEST_RESIDUE = 2 * MIB
# A tracer's buffers may be released a few samples late.
_SAMPLES_AFTER = 2


def without_tracing_residue(series: Series, source: Source) -> Series:
    """Bridges each window, unless it holds a stair like those seen outside the windows."""
    if len(series) < 2 + _SAMPLES_AFTER:
        return series
    timeline = source.timeline
    excess = np.diff(series.y) - series.drift * np.diff(series.x)
    windows = []
    for track in (process.inside for process in source.processes if process.inside):
        for pause in track.events("pause"):
            start, end = np.interp(
                [pause["start"], pause["end"]], timeline.times, timeline.positions
            )
            first = int(np.searchsorted(series.x, start, side="right")) - 1
            windows.append(
                slice(max(first, 0), int(np.searchsorted(series.x, end)) + _SAMPLES_AFTER)
            )
    elsewhere = excess.copy()
    for window in windows:
        elsewhere[window] = 0
    elsewhere = elsewhere[series.x[1:] > series.at_share(0.03)]

    removed = np.zeros(len(excess))
    for window in windows:
        shift = excess[window].sum()
        is_usual = shift and np.any(np.abs(elsewhere / shift - 1) < 0.5)
        if 6 * series.noise < abs(shift) < _LARGEST_RESIDUE and not is_usual:
            removed[window] = excess[window]
    return Series(series.x, series.y - np.concatenate([[0], np.cumsum(removed)]))
