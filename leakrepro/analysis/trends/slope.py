"""A robust slope, with an interval that allows for autocorrelation.

The window is cut into blocks, and each block gives one level. The rises from block to block are
taken as independent. That holds for a random walk, the worst case for memory, and errs on the wide
side for anything that returns to its trend.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from leakrepro.analysis.trends.order_statistics import Numbers, least, median
from leakrepro.analysis.trends.series import Series
from leakrepro.record.samples import Array

MIN_BLOCKS = 5
MAX_BLOCKS = 12
# Student's t by degrees of freedom, two-sided: 95%, and the 99.9% that a leak must pass.
_T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18)
_T_999 = (636.6, 31.6, 12.92, 8.61, 6.87, 5.96, 5.41, 5.04, 4.78, 4.59, 4.44, 4.32)
# A later start must narrow the interval this much before the samples ahead of it are given up.
_WORTH_CUTTING = 1.6
# Block levels smooth a random walk, which hides a factor of 1.22 of its scatter, and picking the
# calmest of several windows hides a little more.
_HIDDEN_SCATTER = 1.4


@dataclass(frozen=True)
class Line:
    """A fitted slope from `start` to `end`, with its margins at 95% and (strict) at 99.9%."""

    slope: float
    margin: float
    strict_margin: float
    start: float
    end: float
    block_slopes: tuple[float, ...] = ()

    @classmethod
    def through(cls, x: Numbers, levels: Numbers, start: float, end: float) -> Line:
        """The line through three or more levels."""
        widths, rises = _differences(x), _differences(levels)
        slope = sum(rises) / sum(widths)
        freedom = len(widths) - 1
        scatter = sum((rise - slope * width) ** 2 / width for rise, width in zip(rises, widths))
        error = math.sqrt(scatter / freedom / sum(widths)) * _HIDDEN_SCATTER
        row = min(freedom, len(_T_95)) - 1
        slopes = tuple(map(operator.truediv, rises, widths))
        return cls(slope, _T_95[row] * error, _T_999[row] * error, start, end, slopes)

    @property
    def growth(self) -> float:
        return self.slope * (self.end - self.start)

    @property
    def certainly_rises(self) -> bool:
        return self.slope > self.strict_margin

    @property
    def slowdown(self) -> float:
        """The second half's slope over the first's; 1 if scatter explains the difference."""
        half = len(self.block_slopes) // 2
        if half < 2:
            return 1.0
        early, late = np.array(self.block_slopes[:half]), np.array(self.block_slopes[-half:])
        error = np.sqrt((early.var(ddof=1) + late.var(ddof=1)) / half)
        if early.mean() <= 0 or early.mean() - late.mean() <= 2 * error:
            return 1.0
        return float(late.mean() / early.mean())


def _differences(values: Numbers) -> list[float]:
    plain = values.tolist() if isinstance(values, np.ndarray) else values
    return list(map(operator.sub, plain[1:], plain))


def calmest_line(series: Series, starts: Iterable[float]) -> Line | None:
    """The fit from the earliest start that leaves the warm-up out.

    A warm-up inside the window widens the interval, and that is how it is detected.
    """
    fits = (fit_line(series.since(start)) for start in starts)
    lines = [line for line in fits if line]
    if not lines:
        return None
    narrowest = min(line.margin for line in lines)
    return next(line for line in lines if line.margin <= _WORTH_CUTTING * narrowest)


def fit_line(window: Series) -> Line | None:
    """The robust line through a window. None if it has too few samples."""
    if len(window) < MIN_BLOCKS:
        return None
    count = min(max(len(window) // 2, MIN_BLOCKS), MAX_BLOCKS)
    edges = np.arange(1, count) * (window.span / count) + window.start
    cuts = sorted(set(window.x.searchsorted(edges).tolist()))
    if len(cuts) + 1 < MIN_BLOCKS:
        return None
    if window.y.min() == window.y.max():
        return Line(0.0, 0.0, 0.0, window.start, window.end, (0.0,) * len(cuts))
    firsts, ends = [0, *cuts], [*cuts, len(window)]
    blocks = list(map(slice, firsts, ends))
    centres = ((window.x[firsts] + window.x[[end - 1 for end in ends]]) / 2).tolist()
    # The median suits noise; the minimum suits a sawtooth and frequent spikes.
    middle, lowest = (_fit_blocks(window, blocks, centres, level) for level in (median, least))
    return lowest if _WORTH_CUTTING * lowest.margin < middle.margin else middle


def steepest_fit(window: Series) -> float:
    """A slope that `fit_line` cannot exceed there."""
    # The outer blocks' centres lie at least 0.8 spans apart, and refitting adds under a third.
    return 2 * float(window.y.max() - window.y.min()) / window.span


def _fit_blocks(
    window: Series, blocks: list[slice], centres: list[float], level: Callable[[Array], float]
) -> Line:
    # A block's level is read against the trend, which is only known roughly. The outer blocks
    # alone decide the slope, so the others wait for the last round.
    slope, flattened = 0.0, window.y
    for _ in range(2):
        rise = level(flattened[blocks[-1]]) - level(flattened[blocks[0]])
        slope += rise / (centres[-1] - centres[0])
        flattened = window.y - slope * window.x
    levels = [level(flattened[block]) + slope * at for block, at in zip(blocks, centres)]
    return Line.through(centres, levels, window.start, window.end)
