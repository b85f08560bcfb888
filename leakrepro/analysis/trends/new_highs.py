"""Finds growth that no line fits, but that the run has not shown to have stopped."""

from __future__ import annotations

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.slope import Line
from leakrepro.record.samples import Array

# What is still there after this many samples is no passing allocation.
_LASTING_SAMPLES = 3


def late_rise(series: Series, least: float) -> Line | None:
    """A climb to new highs that is under way at the end, and is more than one step."""
    highs = _highs(series)
    first = int(series.x.searchsorted(series.at_share(1 - thresholds.PLATEAU_SHARE)))
    first = max(min(first, len(series) - 2 * _LASTING_SAMPLES) - 1, 0)
    gains = np.diff(highs[first:])
    largest = np.sort(gains)[-thresholds.MOST_ONE_OFF_STEPS :]
    if gains.sum() - largest.sum() <= least:
        return None
    # Back to where the climb began: the last time that it stood as still as it now rises.
    slope = gains.sum() / (series.end - series.x[first])
    began = int(np.argmin(highs - slope / 2 * series.x))
    return _line(series, highs, min(began, first), len(series) - _LASTING_SAMPLES)


def repeated_jumps(series: Series, least: float) -> tuple[Line, float] | None:
    """Lasting jumps of a like size, the next of which is not overdue. Also gives the last size."""
    highs = _highs(series)
    gains = np.minimum(np.diff(highs), np.diff(series.floor))
    after_start_up = series.x[:-1] >= series.at_share(thresholds.START_UP_SHARE)
    risers = np.flatnonzero((gains >= least) & after_start_up)
    # One allocation may take several samples.
    runs = np.split(risers, np.flatnonzero(np.diff(risers) > 1) + 1) if len(risers) else []
    jumps = [(int(run[-1]) + 1, float(gains[run].sum())) for run in runs]
    for number in range(len(jumps) - 1, 0, -1):
        _, size = jumps[number]
        alike = [
            (at, other)
            for at, other in jumps[: number + 1]
            if max(other / size, size / other) <= thresholds.ALIKE_JUMPS
        ]
        if len(alike) < 2:
            continue
        places = series.x[[at for at, _ in alike]]
        # A block that is larger than the last takes longer to fill.
        patience = thresholds.PATIENCE * max(size / alike[-2][1], 1) * np.diff(places).max()
        if series.end - places[-1] < patience:
            return _line(series, highs, alike[0][0] - 1, len(series) - 1), size
    return None


def _highs(series: Series) -> Array:
    """At each sample the highest level so far, but none above the level that the series ends on."""
    levels = series.without_spikes.copy()
    # Cutting spikes also levels the end, which is where a late rise is.
    end = slice(-series.spike_width, None)
    levels[end] = np.maximum(levels[end], series.floor[end])
    return np.asarray(np.minimum(np.maximum.accumulate(levels), series.floor[-_LASTING_SAMPLES]))


def _line(series: Series, highs: Array, first: int, last: int) -> Line:
    """The mean slope between two samples. Nothing is known of its error, so that is as large."""
    slope = float((highs[last] - highs[first]) / (series.x[last] - series.x[first]))
    return Line(slope, slope, slope, float(series.x[first]), series.end)
