"""Finds rises in a series that are later freed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.slope import Line


@dataclass(frozen=True)
class Sawtooth:
    """One rise, and the fall that ends it."""

    began: float
    peak_at: float
    peak: float
    trough_at: float
    trough: float

    @property
    def fall(self) -> float:
        return self.peak - self.trough


def find_sawtooths(series: Series, tolerance: float) -> list[Sawtooth]:
    """Each fall that is at least half as deep as the deepest, with the rise before it."""
    x, y = series.x, series.y
    levels = series.without_spikes
    deepest = float(np.max(np.maximum.accumulate(levels) - levels))
    if deepest <= tolerance:
        return []
    depth = max(deepest / 2, tolerance)
    lasting = levels.tolist()
    sawtooths = []
    began, peak, trough = 0, 0, None
    for index in range(1, len(x) + 1):
        ended = index == len(x)
        if trough is not None and (ended or lasting[index] - lasting[trough] > depth / 2):
            points = (x[began], x[peak], lasting[peak], x[trough], y[trough])
            sawtooths.append(Sawtooth(*map(float, points)))
            began, peak, trough = trough, index, None
        elif ended:
            break
        elif trough is not None:
            trough = index if lasting[index] < lasting[trough] else trough
        elif lasting[index] >= lasting[peak]:
            peak = index
        elif lasting[peak] - lasting[index] > depth:
            trough = index
    return sawtooths


def repeats_earlier_cycle(series: Series, line: Line, sawtooths: list[Sawtooth]) -> bool:
    """Whether memory has risen this high and this slowly before, and was then freed."""
    if not sawtooths or sum(sawtooth.trough_at > line.start for sawtooth in sawtooths) >= 3:
        return False  # a line through several falls has taken them into account
    climb = series.end - sawtooths[-1].trough_at
    level = float(series.without_spikes[-1])
    return any(
        sawtooth.fall >= thresholds.ACCOUNTS_FOR * line.growth
        and sawtooth.fall >= (1 - thresholds.TOOTH_SLACK) * _gain_before(sawtooth, series, line)
        and sawtooth.peak_at - sawtooth.began >= climb / thresholds.PATIENCE
        and sawtooth.peak >= level - thresholds.TOOTH_SLACK * line.slope * climb
        for sawtooth in sawtooths
    )


def _gain_before(sawtooth: Sawtooth, series: Series, line: Line) -> float:
    """What a tooth gained on its way up, less any warm-up that was steeper than the line."""
    gained = sawtooth.peak - float(np.interp(sawtooth.began, series.x, series.y))
    return min(gained, line.slope * (sawtooth.peak_at - sawtooth.began))


def trough_line(series: Series, sawtooths: list[Sawtooth]) -> Line | None:
    """The line under three or more evenly spaced sawtooths of one depth."""
    if len(sawtooths) < 3:
        return None
    at = np.array([sawtooth.trough_at for sawtooth in sawtooths])
    # The run's end may cut the last short.
    falls = np.array([sawtooth.fall for sawtooth in sawtooths[:-1]])
    gaps, slack = np.diff(at), thresholds.TOOTH_SLACK
    uneven = np.ptp(gaps) > slack * gaps.mean() or np.ptp(falls) > slack * falls.mean()
    if uneven or series.end - at[-1] > (1 + slack) * gaps.mean():
        return None
    levels = np.array([sawtooth.trough for sawtooth in sawtooths])
    line = Line.through(at, levels, max(at[0] - gaps.mean(), series.start), series.end)
    # So few points would never pass the usual test, but their even spacing is evidence too.
    return replace(line, strict_margin=3 * line.margin)


def rising_peaks(series: Series, sawtooths: list[Sawtooth], tolerance: float) -> Line | None:
    """The line over three or more sawtooths, if each reaches higher than the one before."""
    if len(sawtooths) < 3 or series.end - sawtooths[
        -1
    ].peak_at > thresholds.PATIENCE * series.span / len(sawtooths):
        return None
    tips = [np.flatnonzero((series.x >= t.began) & (series.x <= t.trough_at)) for t in sawtooths]
    indices = np.array([tip[np.argmax(series.y[tip])] for tip in tips])
    at, levels = series.x[indices], series.y[indices]
    # Between two samples, a sawtooth can climb this much further unseen.
    unseen = max(series.drift, 0) * (np.diff(series.x, append=series.end)[indices] - 1).clip(0)
    if np.any(np.diff(levels) <= tolerance + unseen[:-1]) or np.any(np.diff(at) <= 0):
        return None
    return Line.through(at, levels, series.start, series.end)
