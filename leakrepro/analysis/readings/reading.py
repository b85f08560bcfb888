"""A reading: one signal's series in one process, with its trend and its threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace

from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import Resource
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.trend import Bar, Shape, Trend, find_growth, find_trend
from leakrepro.analysis.verdict import Evidence, Status, judge, shown_shape
from leakrepro.probe.resources import MIB as MIB

# Causes that name the holder themselves, so that no snapshot is needed.
HELD_OUTSIDE_THE_PROCESS = ("workers-pile-up", "shm-files")


@dataclass(frozen=True)
class Reading:
    source: Source
    resource: Resource
    signal: str
    series: Series
    bar: Bar
    trend: Trend
    # The mechanism, where the signal alone tells it.
    cause: str | None = None
    device: str | None = None
    evidence: frozenset[Evidence] = frozenset()
    # Where the signal is what an allocator has handed out: the counters of all that it has taken.
    footprint: tuple[str, ...] = ()
    # How much faster than the trend's line the series rises, because its allocator rounds up.
    rounding: float = 0.0

    def given(self, *evidence: Evidence) -> Reading:
        return replace(self, evidence=self.evidence.union(evidence))

    @property
    def status(self) -> Status:
        return judge(self.trend, self.evidence)

    @property
    def leaks(self) -> bool:
        return self.status is Status.LEAK

    @property
    def may_leak(self) -> bool:
        return self.status is not Status.HARMLESS

    @property
    def shape(self) -> Shape:
        return shown_shape(self.trend, self.evidence)

    @property
    def smallest_visible(self) -> float:
        """The least slope that would have shown: if there is no leak, none is as steep."""
        line = self.trend.line
        least = max(self.bar.slope, self.bar.growth / (line.end - line.start))
        fitted = 0.0 if self.trend.rises else line.slope + line.margin
        return max(least, line.strict_margin - min(line.slope, 0), fitted)

    @property
    def rise(self) -> float:
        return self.rise_of(self.series)

    @property
    def rose_from(self) -> float:
        """Where the fitted rise begins. A fit may begin just before a fall, which it ignores."""
        later = self.series.since(self.trend.line.start)
        lowest = float(later.x[later.y.argmin()])
        fall = later.y[0] - later.y.min()
        return lowest if self.trend.rises and fall > self.trend.line.growth / 2 else later.start

    def rise_of(self, other: Series) -> float:
        """How far another series rose while this one did."""
        return other.rise_since(self.rose_from) if len(other) > 3 else 0.0

    def remark(self, key: str, **facts: object) -> Remark:
        """A remark about this reading's rank, process and resource."""
        return Remark(key, self.source.processes[0].rank, self.source.kind, self.resource, **facts)


def read(
    source: Source, resource: Resource, signal: str, series: Series, bar: Bar
) -> Reading | None:
    """Finds the series' trend. None if it is too short to have one."""
    trend = find_trend(series, bar)
    return Reading(source, resource, signal, series, bar, trend) if trend else None


def read_growth(
    source: Source, resource: Resource, signal: str, series: Series, bar: Bar
) -> Reading | None:
    """Like `read`, but quicker, and None unless the series rises."""
    trend = find_growth(series, bar)
    return Reading(source, resource, signal, series, bar, trend) if trend else None
