"""A run's figures: each rank's slopes and peaks, as budgets, baselines and the history use them.

The field names are those of the stored files (docs/nightly.md).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from leakrepro import units
from leakrepro.analysis.results import RankSummary, Report
from leakrepro.analysis.trends.trend import Shape
from leakrepro.probe.resources import RESOURCES
from leakrepro.record.headers import RecordedLaunch

_LASTING = (Shape.STEADY.value, Shape.PERIODIC.value, Shape.SMALL.value)


@dataclass(frozen=True)
class Figure:
    """One slope or one peak."""

    rank: int
    process: str
    resource: str
    value: float
    # Of a slope: half its 95% interval, and whether it is growth that goes on.
    margin: float
    lasts: bool

    def __post_init__(self) -> None:
        if not math.isfinite(self.value + self.margin):
            raise ValueError("its value and margin must be finite")

    @property
    def is_count(self) -> bool:
        # A later release may have stored a resource that this one does not know.
        return self.resource in RESOURCES and RESOURCES[self.resource].is_count

    @property
    def where(self) -> tuple[int, str, str]:
        return self.rank, self.process, self.resource

    @property
    def owner(self) -> str:
        return f"rank {self.rank}" + (" workers" if self.process == "worker" else "")

    def amount(self, value: float) -> str:
        return units.amount(value, self.resource)


@dataclass(frozen=True)
class Figures:
    """All figures of one run, and the versions of Python and the packages that gave them."""

    # None if no steps were seen; slopes are then by the second.
    steps: int | None
    slopes: list[Figure]
    peaks: list[Figure]
    versions: dict[str, str]

    @property
    def unit(self) -> str:
        return "step" if self.steps else "s"

    def peak(self, resource: str) -> Figure | None:
        return _largest([figure for figure in self.peaks if figure.resource == resource])

    def slope(self) -> Figure | None:
        """The steepest slope of a resource that is measured in bytes."""
        return _largest([one for one in self.slopes if not one.is_count])


def measure(report: Report, launch: RecordedLaunch) -> Figures:
    """Takes the figures from a run's report, and the versions from its record of the launch."""
    steps = max((rank.steps or 0 for rank in report.ranks), default=0) or None
    ranks = [rank for rank in report.ranks if bool(rank.steps) == bool(steps)]
    slopes = sorted((one for rank in ranks for one in _slopes(rank)), key=lambda one: one.value)
    return Figures(
        steps,
        # Of a rank's several GPUs, the steepest stays.
        sorted({one.where: one for one in slopes}.values(), key=lambda one: one.where),
        [peak for rank in report.ranks for peak in _peaks(rank)],
        {"python": launch.python_version or "unknown", **launch.packages},
    )


def _slopes(rank: RankSummary) -> Iterator[Figure]:
    for row in rank.series:
        margin = (row.interval[1] - row.interval[0]) / 2
        yield Figure(rank.rank, row.process, row.resource, row.slope, margin, row.shape in _LASTING)


def _peaks(rank: RankSummary) -> Iterator[Figure]:
    for process, resource, peak in (
        ("main", "host", rank.peak_rss),
        ("worker", "host", rank.worker_peak_rss),
        ("main", "gpu", rank.gpu_peak),
    ):
        if peak:
            yield Figure(rank.rank, process, resource, peak, margin=0.0, lasts=False)


def _largest(figures: list[Figure]) -> Figure | None:
    return max(figures, key=lambda figure: figure.value, default=None)
