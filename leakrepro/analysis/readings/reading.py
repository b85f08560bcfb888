"""A reading: one signal's series in one process, with its trend and its threshold."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import Resource
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.trend import Bar, Trend, find_growth, find_trend
from leakrepro.probe.resources import MIB as MIB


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

    @property
    def rise(self) -> float:
        return self.series.rise_since(self.trend.line.start)

    def rise_of(self, other: Series) -> float:
        """How far another series rose while this one did."""
        return other.rise_since(self.trend.line.start) if len(other) > 3 else 0.0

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
    """Like `read`, but quicker, and None unless the series leaks or may yet."""
    trend = find_growth(series, bar)
    return Reading(source, resource, signal, series, bar, trend) if trend else None
