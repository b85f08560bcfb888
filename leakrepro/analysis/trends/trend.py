"""Names the shape of a series, and gives its slope. docs/verdicts.md explains the tests."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.sawtooth import (
    Sawtooth,
    find_sawtooths,
    repeats_earlier_cycle,
    rising_peaks,
    trough_line,
)
from leakrepro.analysis.trends.series import Series, lowest_ahead
from leakrepro.analysis.trends.slope import MIN_BLOCKS, Line, calmest_line, fit_line, steepest_fit
from leakrepro.analysis.trends.stairs import (
    Jump,
    Staircase,
    find_jumps,
    find_staircase,
    one_off_steps,
    without,
)

MIN_SAMPLES = 12
# A leak must have gone on for this share of the run, and a plateau must have held for that one.
LEAK_SHARE = 0.33
PLATEAU_SHARE = 0.08
_EARLY_STARTS = (0.0, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5)
_LATE_STARTS = (0.58, 0.66, 0.75, 0.85)


class Shape(str, Enum):
    STEADY = "steady"
    PERIODIC = "periodic"
    SLOWING = "slowing"
    UNSETTLED = "unsettled"
    SMALL = "small"
    BOUNDED = "bounded"
    WARM_UP = "warm-up"
    PLATEAU = "plateau"
    ONE_STEP = "one-step"
    SAWTOOTH = "sawtooth"
    SPIKE = "spike"
    FLAT = "flat"


LEAKING_SHAPES = (Shape.STEADY, Shape.PERIODIC)
# Rising, but only a longer run would tell whether it is a leak.
OPEN_SHAPES = (Shape.SLOWING, Shape.UNSETTLED)


@dataclass(frozen=True)
class Bar:
    """What growth must exceed to matter: a slope, and a total over the fitted window."""

    slope: float = 0.0
    growth: float = 0.0

    def is_cleared_by(self, line: Line) -> bool:
        return line.slope > 0 and line.slope >= self.slope and line.growth >= self.growth


@dataclass(frozen=True)
class Trend:
    shape: Shape
    line: Line
    # Of the stair, sawtooth, step, spike or warm-up: its height, and its period or place.
    size: float | None = None
    period: float | None = None
    at: float | None = None

    @property
    def leaks(self) -> bool:
        return self.shape in LEAKING_SHAPES

    @property
    def is_open(self) -> bool:
        return self.shape in OPEN_SHAPES

    @property
    def may_leak(self) -> bool:
        return self.leaks or self.is_open


def find_trend(series: Series, bar: Bar) -> Trend | None:
    """The series' shape and slope. None if it is too short to have any."""
    return _find_trend(series, bar, wants_quiet=True)


def find_growth(series: Series, bar: Bar) -> Trend | None:
    """The trend if it leaks or is open. That is much quicker to rule out than to describe."""
    return _find_trend(series, bar, wants_quiet=False)


def _find_trend(series: Series, bar: Bar, wants_quiet: bool) -> Trend | None:
    if len(series) < MIN_SAMPLES:
        return None
    tolerance = max(6 * series.noise, bar.slope * series.span / 20, bar.growth / 8, 0.5)
    jumps = find_jumps(series, tolerance)
    staircase = find_staircase(series, jumps)
    sawtooths = find_sawtooths(series, tolerance)
    by_stairs = _staircase_trend(staircase, sawtooths, bar) if staircase else None
    if by_stairs and by_stairs.shape is Shape.PERIODIC:
        return by_stairs

    steps = one_off_steps(series, jumps)
    level = without(series, steps)
    settled = _end_of_growth(level, tolerance)
    rest = level.since(settled)
    early_starts = list(map(rest.at_share, _EARLY_STARTS))
    by_peaks, troughs = (
        _peak_trend(series, sawtooths, tolerance, bar),
        trough_line(series, sawtooths),
    )
    if not (wants_quiet or by_stairs or by_peaks or troughs):
        starts = {level.start, *early_starts, *map(level.at_share, _LATE_STARTS)}
        if not any(_clearing_line(level.since(start), bar) for start in starts):
            return None
    line = calmest_line(rest, early_starts) or fit_line(level)
    if line is None:
        return None
    by_line = _growth_trend(level, line, settled, sawtooths, bar)
    growing = list(filter(None, [by_line, by_stairs, by_peaks]))
    if growing:
        return next((trend for trend in growing if trend.leaks), growing[0])
    if not wants_quiet:
        return None
    return _quiet_trend(series, troughs or line, settled, steps, sawtooths, tolerance)


def _clearing_line(window: Series, bar: Bar) -> Line | None:
    """The window's line, if it clears the bar. Most windows are too level to need the fit."""
    if len(window) < MIN_BLOCKS or steepest_fit(window) < max(bar.slope, bar.growth / window.span):
        return None
    line = fit_line(window)
    return line if line and bar.is_cleared_by(line) else None


def _staircase_trend(staircase: Staircase, sawtooths: list[Sawtooth], bar: Bar) -> Trend | None:
    line, count = staircase.line(), len(staircase.stairs)
    if not (staircase.goes_on and bar.is_cleared_by(line)):
        return None
    if repeats_earlier_cycle(staircase.series, line, sawtooths):
        return None
    if staircase.is_regular:
        size, period = staircase.size, staircase.period
        if count >= 3 and staircase.reach >= LEAK_SHARE:
            return Trend(Shape.PERIODIC, line, size, period)
        # Two stairs mean something only if the first came one period in, as a checkpoint does.
        if count >= 3 or abs(staircase.stairs[0].at / period - 1) <= 0.15:
            return Trend(Shape.UNSETTLED, line, size, period)
    elif staircase.count_since(0.5) >= max(3, 0.3 * count) and staircase.count_since(0.75):
        return Trend(Shape.STEADY if count >= 8 else Shape.UNSETTLED, line)
    return None


def _peak_trend(
    series: Series, sawtooths: list[Sawtooth], tolerance: float, bar: Bar
) -> Trend | None:
    """The trend of a sawtooth whose peaks rise, which ends a job even if its troughs are level."""
    line = rising_peaks(series, sawtooths, tolerance)
    if line is None or not bar.is_cleared_by(line):
        return None
    certain = len(sawtooths) >= 5 and line.certainly_rises
    return Trend(Shape.STEADY if certain else Shape.UNSETTLED, line)


def _end_of_growth(series: Series, tolerance: float) -> float:
    """Where a clear rise came to a halt; the series' start if there was none, or it goes on."""
    settled = series.start
    # A large warm-up can hide a smaller one behind it.
    while len(rest := series.since(settled)) >= MIN_SAMPLES:
        floor = lowest_ahead(rest.without_spikes)
        rise = floor[-1] - floor[0]
        if rise <= 4 * tolerance:
            break
        quantum = max(tolerance, rise / 100)
        halt = int(np.searchsorted(floor, floor[-1] - quantum))
        gained_at = np.searchsorted(floor, floor[:halt] + quantum)
        longest_pause = float(np.max(rest.x[np.minimum(gained_at, halt)] - rest.x[:halt]))
        pause = rest.end - rest.x[halt]
        # Cutting spikes levels the last few samples of any series.
        too_few = len(rest) - halt < rest.spike_width + 5
        if pause < max(2 * longest_pause, PLATEAU_SHARE * series.span) or too_few:
            break
        settled = float(rest.x[halt])
    return settled


def _growth_trend(
    series: Series, line: Line, settled: float, sawtooths: list[Sawtooth], bar: Bar
) -> Trend | None:
    def convincing(candidate: Line) -> bool:
        return (
            candidate.certainly_rises
            and bar.is_cleared_by(candidate)
            and candidate.slope - candidate.margin >= bar.slope
            and not repeats_earlier_cycle(series, candidate, sawtooths)
        )

    troughs = trough_line(series, sawtooths)
    if troughs and bar.is_cleared_by(troughs) and troughs.certainly_rises:
        return Trend(Shape.STEADY, troughs)
    if convincing(line):
        if line.slowdown < 0.75:
            return Trend(Shape.SLOWING, line)
        return _lasting(series, line)
    for start in map(series.at_share, _LATE_STARTS):
        late = _clearing_line(series.since(start), bar) if start >= settled else None
        if late and convincing(late):
            return Trend(Shape.SLOWING, late) if late.slowdown < 0.75 else _lasting(series, late)
    if bar.is_cleared_by(line) and line.slope - line.margin > bar.slope and not troughs:
        return Trend(Shape.SLOWING if line.slowdown < 0.75 else Shape.UNSETTLED, line)
    return None


def _lasting(series: Series, line: Line) -> Trend:
    lasted = line.end - line.start >= LEAK_SHARE * series.span
    return Trend(Shape.STEADY if lasted else Shape.UNSETTLED, line)


def _quiet_trend(
    series: Series,
    line: Line,
    settled: float,
    steps: list[Jump],
    sawtooths: list[Sawtooth],
    tolerance: float,
) -> Trend:
    """The most striking thing about a series that does not leak."""
    lasting = series.without_spikes
    seen = []
    if steps:
        seen.append(Trend(Shape.ONE_STEP, line, steps[0].size, at=steps[0].at))
    until = max(settled, line.start)
    rise = float(np.interp(until, series.x, lasting) - series.y[0])
    rise -= sum(step.size for step in steps if step.at <= until)
    if rise > 4 * tolerance and not sawtooths:
        shape = Shape.PLATEAU if settled > series.at_share(0.25) else Shape.WARM_UP
        seen.append(Trend(shape, line, rise, at=until))
    falls = [sawtooth for sawtooth in sawtooths if sawtooth.peak_at > series.at_share(0.1)]
    if falls:
        period = median([sawtooth.trough_at - sawtooth.began for sawtooth in falls])
        size = median([sawtooth.fall for sawtooth in falls])
        seen.append(Trend(Shape.SAWTOOTH, line, size, period))
    above = np.where(series.x > series.at_share(0.03), series.y - lasting, 0.0)
    tallest = int(np.argmax(above))
    # Cutting spikes also blunts the tip of every sawtooth.
    if above[tallest] > 2 * tolerance:
        recurring = np.flatnonzero(np.diff((above > above[tallest] / 2).astype(int)) > 0)
        if len(recurring) >= 3 and series.drift * median(np.diff(series.x)) > series.noise:
            period = median(np.diff(series.x[recurring]))
            seen.append(Trend(Shape.SAWTOOTH, line, float(above[tallest]), period))
        else:
            seen.append(Trend(Shape.SPIKE, line, float(above[tallest]), at=series.x[tallest]))
    if line.certainly_rises:
        seen.append(Trend(Shape.SMALL, line, line.growth))
    return max(seen, key=lambda trend: trend.size or 0, default=Trend(Shape.FLAT, line))
