"""Names the shape of a series, and gives its slope. docs/verdicts.md explains the tests."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.trends.new_highs import (
    kept_after_a_fall,
    late_rise,
    repeated_jumps,
    rise_in_second_half,
)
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


SUSTAINED_SHAPES = (Shape.STEADY, Shape.PERIODIC)
# Rising, but only a longer run would tell whether it goes on.
UNSETTLED_SHAPES = (Shape.SLOWING, Shape.UNSETTLED)


@dataclass(frozen=True)
class Bar:
    """What growth must exceed to matter: a slope, and a total over the fitted window."""

    slope: float = 0.0
    growth: float = 0.0
    # For a jump that has come only a few times.
    jump: float = thresholds.LEAST_REPEATED_JUMP

    def total_over(self, length: float) -> float:
        """The least growth that matters in a window of this length."""
        return max(self.slope * length, self.growth)

    def is_cleared_by(self, line: Line) -> bool:
        return line.slope > 0 and line.slope >= self.slope and line.growth >= self.growth


@dataclass(frozen=True)
class Trend:
    """What a series does. Whether that is a leak is for `analysis.verdict` to say."""

    shape: Shape
    line: Line
    # Of the stair, sawtooth, step, spike or warm-up: its height, and its period or place.
    size: float | None = None
    period: float | None = None
    at: float | None = None

    @property
    def is_sustained(self) -> bool:
        return self.shape in SUSTAINED_SHAPES

    @property
    def rises(self) -> bool:
        """Whether it has not been shown to have stopped."""
        return self.is_sustained or self.shape in UNSETTLED_SHAPES


def find_trend(series: Series, bar: Bar) -> Trend | None:
    """The series' shape and slope. None if it is too short to have any."""
    return _find_trend(series, bar, wants_quiet=True)


def find_growth(series: Series, bar: Bar) -> Trend | None:
    """The trend if it rises. That is much quicker to rule out than to describe."""
    return _find_trend(series, bar, wants_quiet=False)


def _find_trend(series: Series, bar: Bar, wants_quiet: bool) -> Trend | None:
    if len(series) < thresholds.MIN_SAMPLES:
        return None
    tolerance = _tolerance(series.noise, series.span, bar)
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
    early_starts = list(map(rest.at_share, thresholds.EARLY_STARTS))
    by_peaks, troughs = (
        _peak_trend(series, sawtooths, tolerance, bar),
        trough_line(series, sawtooths),
    )
    if not (wants_quiet or by_stairs or by_peaks or troughs):
        starts = {level.start, *early_starts, *map(level.at_share, thresholds.LATE_STARTS)}
        if not any(_clearing_line(level.since(start), bar) for start in starts):
            return _unstopped_trend(series, level, settled, sawtooths, bar)
    line = calmest_line(rest, early_starts) or fit_line(level)
    if line is None:
        return None
    by_line = _growth_trend(level, line, settled, sawtooths, bar)
    growing = list(filter(None, [by_line, by_stairs, by_peaks]))
    if growing:
        return next((trend for trend in growing if trend.is_sustained), growing[0])
    unstopped = _unstopped_trend(series, level, settled, sawtooths, bar)
    if unstopped or not wants_quiet:
        return unstopped
    return _quiet_trend(series, troughs or line, settled, steps, sawtooths, tolerance)


def _tolerance(noise: float, span: float, bar: Bar) -> float:
    """The smallest change that is real."""
    return max(
        thresholds.NOISE_FACTOR * noise,
        thresholds.SHARE_OF_THRESHOLD * bar.slope * span,
        thresholds.SHARE_OF_LEAST_GROWTH * bar.growth,
        0.5,  # counters are whole numbers
    )


def _unstopped_trend(
    series: Series, level: Series, settled: float, sawtooths: list[Sawtooth], bar: Bar
) -> Trend | None:
    """The trend of a series that gained too lately to have stopped. `level` has no one-offs."""
    # A long warm-up is no part of the noise at the end.
    later = series.since(series.x[len(series) // 2])
    tolerance = _tolerance(min(series.noise, later.noise), series.span, bar)
    least = max(thresholds.CLEAR_SPIKE * tolerance, bar.total_over(series.span))
    if series.floor[-1] - series.y.min() <= least:
        return None
    if line := late_rise(series, tolerance, least):
        return Trend(Shape.UNSETTLED, line, at=line.start)
    if line := kept_after_a_fall(series, sawtooths, least):
        return Trend(Shape.UNSETTLED, line)
    least_jump = max(thresholds.CLEAR_SPIKE * tolerance, bar.jump)
    line, size = repeated_jumps(series, tolerance, least_jump) or (None, None)
    if line and line.growth > least:
        return Trend(Shape.UNSETTLED, line, size)
    in_half = max(thresholds.CLEAR_SPIKE * tolerance, bar.slope * series.span, bar.growth / 2)
    line = rise_in_second_half(level, settled, in_half)
    return Trend(Shape.UNSETTLED, line) if line else None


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
        if count >= thresholds.LEAST_REGULAR_STAIRS and staircase.reach >= thresholds.LEAK_SHARE:
            return Trend(Shape.PERIODIC, line, size, period)
        # Two stairs mean something only if the first came one period in, as a checkpoint does.
        one_period_in = abs(staircase.stairs[0].at / period - 1) <= thresholds.FIRST_STAIR_SLACK
        if count >= thresholds.LEAST_REGULAR_STAIRS or one_period_in:
            return Trend(Shape.UNSETTLED, line, size, period)
    elif staircase.keeps_coming and staircase.reach >= thresholds.PLATEAU_SHARE:
        are_many = count >= thresholds.LEAST_IRREGULAR_STAIRS
        return Trend(Shape.STEADY if are_many else Shape.UNSETTLED, line)
    return None


def _peak_trend(
    series: Series, sawtooths: list[Sawtooth], tolerance: float, bar: Bar
) -> Trend | None:
    """The trend of a sawtooth whose peaks rise, which ends a job even if its troughs are level."""
    line = rising_peaks(series, sawtooths, tolerance)
    if line is None or not bar.is_cleared_by(line):
        return None
    certain = len(sawtooths) >= thresholds.LEAST_RISING_PEAKS and line.certainly_rises
    return Trend(Shape.STEADY if certain else Shape.UNSETTLED, line)


def _end_of_growth(series: Series, tolerance: float) -> float:
    """Where a clear rise came to a halt; the series' start if there was none, or it goes on."""
    settled = series.start
    # A large warm-up can hide a smaller one behind it.
    while len(rest := series.since(settled)) >= thresholds.MIN_SAMPLES:
        floor = lowest_ahead(rest.without_spikes)
        rise = floor[-1] - floor[0]
        if rise <= thresholds.CLEAR_RISE * tolerance:
            break
        quantum = max(tolerance, rise / 100)
        halt = int(np.searchsorted(floor, floor[-1] - quantum))
        gained_at = np.searchsorted(floor, floor[:halt] + quantum)
        longest_pause = float(np.max(rest.x[np.minimum(gained_at, halt)] - rest.x[:halt]))
        pause = rest.end - rest.x[halt]
        # Cutting spikes levels the last few samples of any series.
        too_few = len(rest) - halt < rest.spike_width + 5
        if (
            pause < max(thresholds.PATIENCE * longest_pause, thresholds.PLATEAU_SHARE * series.span)
            or too_few
        ):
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
        if line.slowdown < thresholds.SLOWING:
            return Trend(Shape.SLOWING, line)
        return _lasting(series, line)
    for start in map(series.at_share, thresholds.LATE_STARTS):
        late = _clearing_line(series.since(start), bar) if start >= settled else None
        if late and convincing(late):
            return (
                Trend(Shape.SLOWING, late)
                if late.slowdown < thresholds.SLOWING
                else _lasting(series, late)
            )
    is_a_cycle = troughs or repeats_earlier_cycle(series, line, sawtooths)
    if bar.is_cleared_by(line) and line.slope - line.margin > bar.slope and not is_a_cycle:
        return Trend(Shape.SLOWING if line.slowdown < thresholds.SLOWING else Shape.UNSETTLED, line)
    return None


def _lasting(series: Series, line: Line) -> Trend:
    lasted = line.end - line.start >= thresholds.LEAK_SHARE * series.span
    return Trend(Shape.STEADY if lasted else Shape.UNSETTLED, line)


def _quiet_trend(
    series: Series,
    line: Line,
    settled: float,
    steps: list[Jump],
    sawtooths: list[Sawtooth],
    tolerance: float,
) -> Trend:
    """The most striking thing about a series that does not rise."""
    lasting = series.without_spikes
    seen = []
    if steps:
        seen.append(Trend(Shape.ONE_STEP, line, steps[0].size, at=steps[0].at))
    until = max(settled, line.start)
    rise = float(np.interp(until, series.x, lasting) - series.y[0])
    rise -= sum(step.size for step in steps if step.at <= until)
    if rise > thresholds.CLEAR_RISE * tolerance and not sawtooths:
        shape = Shape.PLATEAU if settled > series.at_share(0.25) else Shape.WARM_UP
        seen.append(Trend(shape, line, rise, at=until))
    falls = [sawtooth for sawtooth in sawtooths if sawtooth.peak_at > series.at_share(0.1)]
    if falls:
        period = median([sawtooth.trough_at - sawtooth.began for sawtooth in falls])
        size = median([sawtooth.fall for sawtooth in falls])
        seen.append(Trend(Shape.SAWTOOTH, line, size, period))
    above = np.where(series.x > series.at_share(thresholds.START_UP_SHARE), series.y - lasting, 0.0)
    tallest = int(np.argmax(above))
    # Cutting spikes also blunts the tip of every sawtooth.
    if above[tallest] > thresholds.CLEAR_SPIKE * tolerance:
        recurring = np.flatnonzero(np.diff((above > above[tallest] / 2).astype(int)) > 0)
        if len(recurring) >= 3 and series.drift * median(np.diff(series.x)) > series.noise:
            period = median(np.diff(series.x[recurring]))
            seen.append(Trend(Shape.SAWTOOTH, line, float(above[tallest]), period))
        else:
            seen.append(Trend(Shape.SPIKE, line, float(above[tallest]), at=series.x[tallest]))
    if line.certainly_rises:
        seen.append(Trend(Shape.SMALL, line, line.growth))
    return max(seen, key=lambda trend: trend.size or 0, default=Trend(Shape.FLAT, line))
