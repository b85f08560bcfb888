"""Finds sudden rises that are never freed: one-off steps, and a periodic leak's stairs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.slope import Line


@dataclass(frozen=True)
class Jump:
    first: int  # the last sample before it
    last: int  # the first sample after it
    at: float
    size: float
    blur: float  # the distance between samples there


@dataclass(frozen=True)
class Staircase:
    """Jumps of about one size."""

    series: Series
    stairs: list[Jump]
    larger: list[Jump]

    @property
    def size(self) -> float:
        return median([stair.size for stair in self.stairs])

    @property
    def period(self) -> float:
        return (self.stairs[-1].at - self.stairs[0].at) / (len(self.stairs) - 1)

    @property
    def is_regular(self) -> bool:
        gaps = np.diff([stair.at for stair in self.stairs])
        blur = max(stair.blur for stair in self.stairs)
        sizes = np.array([stair.size for stair in self.stairs])
        are_few = len(self.stairs) < thresholds.FEW_STAIRS
        slack = thresholds.STAIR_SLACK_OF_FEW if are_few else thresholds.STAIR_SLACK
        on_time = np.abs(gaps - median(gaps)) <= slack * median(gaps) + blur
        alike = not are_few or np.ptp(sizes) <= thresholds.STAIR_SLACK * self.size
        return bool(on_time.mean() >= 1 - thresholds.STAIR_SLACK and alike)

    @property
    def goes_on(self) -> bool:
        """Whether the run ended before another stair was overdue."""
        gaps = np.diff([stair.at for stair in self.stairs])
        patience = thresholds.OVERDUE_IRREGULAR * gaps.max()
        if self.is_regular:
            patience = thresholds.OVERDUE_REGULAR * median(gaps)
        return bool(self.series.end - self.stairs[-1].at <= patience + self.stairs[-1].blur)

    @property
    def reach(self) -> float:
        """The share of the run over which the stairs come."""
        return (self.series.end - self.stairs[0].at + self.period) / self.series.span

    @property
    def keeps_coming(self) -> bool:
        least = max(thresholds.LEAST_REGULAR_STAIRS, thresholds.LATE_STAIRS * len(self.stairs))
        return self._count_since(0.5) >= least and self._count_since(0.75) > 0

    def _count_since(self, share: float) -> int:
        return sum(stair.at > self.series.at_share(share) for stair in self.stairs)

    def line(self) -> Line:
        """The line from stair to stair, whose slope does not depend on where the run ends."""
        at = np.array([stair.at for stair in self.stairs])
        levels = np.array([self.series.floor[stair.last] for stair in self.stairs])
        for jump in self.larger:
            levels[at > jump.at] -= jump.size
        start, end = max(at[0] - self.period, self.series.start), self.series.end
        if len(at) == 2:
            slope = float(levels[1] - levels[0]) / self.period
            return Line(slope, slope, slope, start, end)
        line = Line.through(at, levels, start, end)
        blur = self.stairs[0].blur + self.stairs[-1].blur
        unseen = (line.slope * blur / 2 + 3 * self.series.noise) / (at[-1] - at[0])
        return replace(line, margin=line.margin + float(unseen), block_slopes=())


def find_jumps(series: Series, tolerance: float) -> list[Jump]:
    widths = np.diff(series.x)
    drift = max(median(np.diff(series.floor) / widths), 0.0)
    excess = np.diff(series.floor) - drift * widths
    risers = np.flatnonzero(excess > tolerance)
    jumps = []
    for run in np.split(risers, np.flatnonzero(np.diff(risers) > 1) + 1) if len(risers) else []:
        first, last = int(run[0]), int(run[-1]) + 1
        if series.x[first] >= series.at_share(thresholds.START_UP_SHARE):
            blur = float(widths[last - 1])
            at = float(series.x[last]) - max(blur - 1, 0) / 2
            jumps.append(Jump(first, last, at, float(excess[run].sum()), blur))
    return jumps


def find_staircase(series: Series, jumps: list[Jump]) -> Staircase | None:
    """The jumps of the commonest large size, if they carry most of the growth."""
    by_size = sorted((jump.size for jump in jumps), reverse=True)
    alike = thresholds.ALIKE_JUMPS
    # Skip over up to two larger one-off steps; failing that, try a staircase of just two.
    for usual in [*by_size[2:3], *by_size[3:5], *by_size[1:2]]:
        stairs = [jump for jump in jumps if usual / alike <= jump.size <= alike * usual]
        larger = [jump for jump in jumps if jump.size > alike * usual]
        if len(stairs) < 2 or len(larger) > thresholds.MOST_ONE_OFF_STEPS:
            continue
        first = stairs[0].first
        growth = series.floor[-1] - series.floor[first]
        growth -= sum(jump.size for jump in larger if jump.first > first)
        # A wandering series has jumps in its floor too, but does not rest on them.
        rests = median((series.y - series.floor)[first:]) <= thresholds.STAIR_SLACK * usual
        underlying = max(series.since(series.x[first]).drift, 0.0) * (series.end - series.x[first])
        climbed = sum(stair.size for stair in stairs)
        if rests and climbed >= max(
            thresholds.ACCOUNTS_FOR * growth, thresholds.STAIRS_CARRY * (growth - underlying)
        ):
            return Staircase(series, stairs, larger)
    return None


def one_off_steps(series: Series, jumps: list[Jump]) -> list[Jump]:
    """The one or two sudden jumps that stand far above all others, if there are such."""
    by_size = sorted(jumps, key=lambda jump: -jump.size)
    for count in range(min(thresholds.MOST_ONE_OFF_STEPS, len(by_size)), 0, -1):
        chosen, rest = by_size[:count], by_size[count:]
        longest = max(3, int(thresholds.SUDDEN_SHARE * len(series)))
        sudden = all(jump.last - jump.first <= longest for jump in chosen)
        if sudden and not (rest and thresholds.ONE_OFF_FACTOR * rest[0].size > chosen[-1].size):
            return chosen
    return []


def without(series: Series, steps: list[Jump]) -> Series:
    y = series.y.copy()
    for step in steps:
        y[step.first + 1 : step.last] = y[step.first]
        y[step.last :] -= step.size
    return Series(series.x, y)
