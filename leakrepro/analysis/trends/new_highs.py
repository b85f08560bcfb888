"""Finds growth that no line fits, but that the run has not shown to have stopped."""

from __future__ import annotations

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.trends.order_statistics import median, running
from leakrepro.analysis.trends.sawtooth import Sawtooth
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.slope import Line
from leakrepro.record.samples import Array

# What is still there after this many samples is no passing allocation.
_LASTING_SAMPLES = 3


def late_rise(series: Series, tolerance: float, least: float) -> Line | None:
    """A climb to new highs that is under way at the end, and is more than one step."""
    highs = _highs(series)
    first = int(series.x.searchsorted(series.at_share(1 - thresholds.PLATEAU_SHARE)))
    first = max(min(first, len(series) - 2 * _LASTING_SAMPLES) - 1, 0)
    gains = np.diff(highs[first:])
    gradual = gains.sum() - np.sort(gains)[-thresholds.MOST_ONE_OFF_STEPS :].sum()
    if gradual <= tolerance:
        return None
    # Back to where the climb began: the last time that it stood as still as it now rises.
    slope = gains.sum() / (series.end - series.x[first])
    began = int(np.argmin(highs - slope / 2 * series.x))
    line = _line(series, highs, min(began, len(series) - 2 * _LASTING_SAMPLES), -_LASTING_SAMPLES)
    is_a_climb = gradual > min(least, gains.sum() / thresholds.ONE_OFF_FACTOR)
    return line if is_a_climb and line.growth > least else None


def rise_in_second_half(series: Series, since: float, least: float) -> Line | None:
    """New highs after a halt at `since` and after the middle of the run, whatever their shape."""
    highs = _highs(series)
    # A halt is placed a little before the top of its rise.
    since += thresholds.PLATEAU_SHARE / 2 * series.span
    first = int(series.x.searchsorted(max(since, series.at_share(0.5))))
    if highs[-1] - highs[min(first, len(series) - 1)] <= least:
        return None
    return _line(series, highs, first, -1)


def kept_after_a_fall(series: Series, sawtooths: list[Sawtooth], least: float) -> Line | None:
    """A steady climb of which one fall gave back only a part, with no level stretch since."""
    if not 0 < len(sawtooths) < thresholds.LEAST_REGULAR_STAIRS:
        return None
    tooth = sawtooths[-1]
    inside = (series.x >= tooth.began) & (series.x <= tooth.peak_at)
    climb, after = Series(series.x[inside], series.y[inside]), series.since(tooth.trough_at)
    if len(climb) < thresholds.MIN_SAMPLES:
        return None
    # By the usual slope, which a warm-up does not change.
    gained = min(climb.drift * climb.span, tooth.peak - climb.y[0])
    earlier, later = map(median, np.array_split(climb.y, 2))
    if later - earlier <= least / 2:
        return None  # it is no climb, but noise on a level
    kept = gained - (climb.y[-thresholds.MIN_SAMPLES :].max() - tooth.trough)
    has_rested = after.span >= thresholds.PLATEAU_SHARE * series.span and len(after) > 1
    if has_rested and after.drift < climb.drift / thresholds.PATIENCE:
        return None
    if kept <= max(least, thresholds.TOOTH_SLACK * gained):
        return None
    slope = float(kept / climb.span)
    return Line(slope, slope, slope, tooth.began, series.end)


def repeated_jumps(series: Series, tolerance: float, least: float) -> tuple[Line, float] | None:
    """Lasting rises of a like size, the next of which is not overdue. Also gives the last size."""
    highs, floor = _highs(series), series.floor
    # One rise may take many samples. It is over once the series has rested.
    later = np.append(series.x[_LASTING_SAMPLES:], np.full(_LASTING_SAMPLES, series.end))
    rested = np.maximum(series.x + thresholds.SUDDEN_SHARE * series.span, later)
    ahead = np.interp(rested, series.x, highs) - highs
    risers = np.flatnonzero(ahead > tolerance)
    runs = np.split(risers, np.flatnonzero(np.diff(risers) > 1) + 1) if len(risers) else []
    rises = [(int(run[0]), int(run[-1]) + 1) for run in runs]
    jumps = [
        (top, size)
        for foot, top in rises
        if (size := float(min(highs[top] - highs[foot], floor[top] - floor[foot]))) >= least
        and foot > 0  # else it is the warm-up
    ]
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
    # Not `without_spikes`, which would level a late rise, or else cut only the earlier teeth.
    lasting = running(np.minimum, series.y, _LASTING_SAMPLES)
    levels = np.append(lasting, np.full(_LASTING_SAMPLES - 1, lasting[-1]))
    return np.asarray(np.minimum(np.maximum.accumulate(levels), lasting[-1]))


def _line(series: Series, highs: Array, first: int, last: int) -> Line:
    """The mean slope between two samples. Nothing is known of its error, so that is as large."""
    slope = float((highs[last] - highs[first]) / (series.x[last] - series.x[first]))
    return Line(slope, slope, slope, float(series.x[first]), series.end)
