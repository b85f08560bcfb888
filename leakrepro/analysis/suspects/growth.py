"""Compares a process's snapshots, and finds the rows that grow every time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.thresholds import REFUTES_A_BOUND, SAME_RATE
from leakrepro.analysis.trends.trend import Shape
from leakrepro.probe.recording.journal import TIMER
from leakrepro.record.events import (
    Chain,
    OtherHolders,
    PublicWay,
    SiteTally,
    SnapshotRow,
    SnapshotSummary,
    SourceLine,
    TypeSummary,
)
from leakrepro.record.headers import SnapshotHeader
from leakrepro.record.journal_reader import SnapshotJournal
from leakrepro.record.process import Process, counted_clock

# Two intervals are three snapshots.
LEAST_INTERVALS = 2
_MOST_INTERVALS = 4
_MOST_UNEVEN = 8


@dataclass(frozen=True)
class Interval:
    """The stretch from one snapshot to the next. `start` and `end` are on the rank's timeline."""

    start: float
    end: float
    earlier: SnapshotJournal
    later: SnapshotJournal

    @cached_property
    def rows(self) -> dict[Chain, SnapshotRow]:
        return rows_of(self.later)

    @property
    def is_complete(self) -> bool:
        """Whether both walks finished. What a walk did not reach would seem to have been freed."""
        return not any(summary_of(one).partial for one in (self.earlier, self.later))

    def change(self, chain: Chain, total: str) -> float:
        row = self.rows.get(chain)
        return row.change(total) if row else 0.0


def rows_of(snapshot: SnapshotJournal) -> dict[Chain, SnapshotRow]:
    return {row.chain: row for row in snapshot.events(SnapshotRow)}


def summary_of(snapshot: SnapshotJournal) -> SnapshotSummary:
    """The summary of a snapshot that is known to have finished."""
    return snapshot.events(SnapshotSummary)[-1]


class Growth:
    """What one process's snapshots show that it kept while a reading rose."""

    def __init__(self, process: Process, reading: Reading) -> None:
        self.snapshots = [one for one in process.snapshots if one.last(SnapshotSummary)]
        self._reading = reading
        rising = [one for one in _intervals(process, reading) if self._rate_of([one]) > 0]
        complete = [one for one in rising if one.is_complete]
        rising = complete if len(complete) >= LEAST_INTERVALS else rising
        settled = [one for one in rising if one.start >= reading.trend.line.start]
        self.intervals = rising[-min(max(len(settled), LEAST_INTERVALS), _MOST_INTERVALS) :]
        self.latest = self.intervals[-LEAST_INTERVALS:]

    @property
    def is_known(self) -> bool:
        return len(self.intervals) >= LEAST_INTERVALS

    @property
    def saw_every_object(self) -> bool:
        summaries = (summary_of(one.later) for one in self.latest)
        return not any(one.partial or one.left_out_libraries for one in summaries)

    @property
    def measured_rate(self) -> float:
        """The reading's rate between the snapshots, with which the suspects' rates are compared."""
        slope, rate = self._reading.trend.line.slope, self._rate_of(self.latest)
        in_stairs = self._reading.trend.shape is Shape.PERIODIC
        # Over so few steps, a small difference from the fit is noise.
        differs = in_stairs or not slope / SAME_RATE < rate < SAME_RATE * slope
        return rate if differs and slope / 3 <= rate <= 3 * slope else slope

    @property
    def length(self) -> float:
        return sum(one.end - one.start for one in self.latest)

    def went_on_past(self, position: float) -> bool:
        """Whether the samples refute a bound that should have been reached here."""
        series, trend = self._reading.series, self._reading.trend
        later = series.since(1.1 * position)
        if len(later) < 2 or later.span < max(series.span / 10, trend.period or 0):
            return False
        return bool(
            later.floor[-1] - later.floor[0] >= REFUTES_A_BOUND * trend.line.slope * later.span
        )

    def rate(self, chain: Chain, total: str) -> float:
        return sum(one.change(chain, total) for one in self.latest) / self.length

    def grows(self, chain: Chain, total: str) -> bool:
        changes = [one.change(chain, total) for one in self.intervals]
        rises = sum(change > 0 for change in changes)
        if rises < LEAST_INTERVALS or changes[-1] <= 0 or min(changes) < 0:
            return False
        # One large rise, such as an import, and a little noise do not make a trend.
        rates = sorted(c / (one.end - one.start) for c, one in zip(changes, self.intervals))
        return rates[-2] >= rates[-1] / _MOST_UNEVEN

    def growing(self, total: str) -> list[Chain]:
        return [chain for chain in self.intervals[-1].rows if self.grows(chain, total)]

    def row(self, chain: Chain) -> SnapshotRow:
        """A chain's row in the last snapshot; an empty one if it did not change."""
        return self.intervals[-1].rows.get(chain) or SnapshotRow(chain)

    def latest_sites(self, chain: Chain, *, of_blocks: bool) -> list[SiteTally]:
        """Where a row's objects, or their blocks of data, were made when last traced."""
        rows = (rows[chain] for rows in reversed(self._all_rows) if chain in rows)
        return next(filter(None, (row.block_sites if of_blocks else row.sites for row in rows)), [])

    def kept_at(self, point: Chain) -> SourceLine | None:
        """The statement that stores a row's objects, from the last snapshot that could tell."""
        rows = (rows.get(point) for rows in reversed(self._all_rows))
        return next((row.kept_at for row in rows if row and row.kept_at), None)

    def public_chain(self, chain: Chain) -> Chain:
        """The chain, by way of public names if some snapshot found such a way."""
        ways = (way for one in reversed(self.snapshots) for way in one.events(PublicWay))
        way = next((one for one in ways if chain[: len(one.chain)] == one.chain), None)
        return way.public + chain[len(way.chain) :] if way else chain

    def other_chains(self, way: list[Chain]) -> list[Chain]:
        """What else held the objects of the rows on `way`, when that was last looked for."""
        searched = [one for one in self.snapshots if one.last(TypeSummary)]
        events = searched[-1].events(OtherHolders) if searched else []
        # A chain through the suspect's own container goes when the container is cleared.
        return [
            other
            for event in events
            if event.chain in way
            for other in event.others
            if other[: len(way[-1])] != way[-1]
        ]

    @cached_property
    def _all_rows(self) -> list[dict[Chain, SnapshotRow]]:
        return [rows_of(snapshot) for snapshot in self.snapshots]

    def _rate_of(self, intervals: list[Interval]) -> float:
        """The reading's rate in these intervals. Zero if it hardly rose, as between two stairs."""
        series = self._reading.series
        edges = np.array([(one.start, one.end) for one in intervals])
        levels = series.floor[np.minimum(np.searchsorted(series.x, edges), len(series) - 1)]
        rate = float(np.diff(levels).sum() / np.diff(edges).sum())
        return rate if rate >= self._reading.trend.line.slope / 10 else 0.0


def growth_points(growth: Growth, total: str) -> list[tuple[Chain, float]]:
    """The rows at which growth begins, with their rates. No row lies below another.

    That is a row whose members multiply, or one whose members swell by themselves.
    """
    chains = growth.growing(total)
    multiplying = {chain for chain in chains if growth.grows(chain, "count")}
    below: dict[Chain, float] = {}
    points = []
    for chain in sorted(chains, key=len, reverse=True):
        if any(chain[:length] in multiplying for length in range(1, len(chain))):
            continue
        rate, explained = growth.rate(chain, total), below.get(chain, 0.0)
        is_object = bool(chain[-1][1])
        if chain in multiplying or (is_object and explained < rate / 2):
            points.append((chain, rate - explained))
            for length in range(1, len(chain)):
                below[chain[:length]] = below.get(chain[:length], 0.0) + rate - explained
    return points


def _intervals(process: Process, reading: Reading) -> list[Interval]:
    timeline = reading.source.timeline
    clock = counted_clock(process.inside) if process.inside else None

    def is_on_the_timeline(header: SnapshotHeader) -> bool:
        if header.clock == TIMER:
            return not timeline.has_steps and header.time >= timeline.times[0]
        return timeline.has_steps and clock is not None and header.clock == clock.id

    by_step = {
        one.header.step: one
        for one in process.snapshots
        if is_on_the_timeline(one.header) and not one.header.lists_largest
    }

    def position(snapshot: SnapshotJournal) -> float:
        if not timeline.has_steps:
            return snapshot.header.time - float(timeline.times[0])
        if process.inside is timeline.journal:
            return float(snapshot.header.step)
        # A worker's batches are spread evenly over the steps; its clock runs ahead of the rank's.
        return snapshot.header.step * steps_a_batch

    steps_a_batch = _steps_a_batch(process, reading)
    intervals = []
    for later in by_step.values():
        summary = later.last(SnapshotSummary)
        if summary is None or summary.earlier_step is None:
            continue
        earlier = by_step.get(summary.earlier_step)
        # A copy can be killed after it has handed its table on.
        earlier = earlier if earlier and earlier.last(SnapshotSummary) else None
        if earlier and position(earlier) < position(later) <= timeline.positions[-1] * 1.1:
            intervals.append(Interval(position(earlier), position(later), earlier, later))
    return intervals


def _steps_a_batch(process: Process, reading: Reading) -> float:
    timeline, journal = reading.source.timeline, process.inside
    if journal is None or not process.snapshots:
        return 0.0
    batches = timeline.series(journal, journal.column("step"), process.snapshots[0].header.clock)
    count = batches.y[-1] - batches.y[0] if len(batches) else 0
    return float(batches.span / count) if count else 0.0
