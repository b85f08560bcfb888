"""Finds what grew between the two snapshots of a trial."""

from __future__ import annotations

from dataclasses import replace

from leakrepro.analysis.suspects.growth import Growth, Interval, growth_points
from leakrepro.analysis.suspects.retained import candidate_at
from leakrepro.experiment.signature import Signature, of_path
from leakrepro.probe.resources import RESOURCES
from leakrepro.record.events import Chain
from leakrepro.record.journal_reader import SnapshotJournal


def growth_between(earlier: SnapshotJournal, later: SnapshotJournal) -> list[Signature]:
    """All that grew from one snapshot to the next, the largest first."""
    growth, found = _OneInterval(earlier, later), []
    for resource in RESOURCES:
        growing = growth.growing(resource)
        for point, rate in growth_points(growth, resource):
            candidate = candidate_at(growth, point, rate, resource, resource)
            inside = [chain for chain in growing if chain[: len(point)] == point]
            lines = (frame[1] for tally in candidate.tallies for frame in tally.users[:1])
            leak = of_path(resource, candidate.mechanism, point, inside, candidate.type)
            is_bounded = candidate.ceiling is not None
            found.append(replace(leak, rate=rate, lines=frozenset(lines), is_bounded=is_bounded))
    return sorted(found, key=lambda leak: -leak.rate)


class _OneInterval(Growth):
    """Growth between just two snapshots. The counters and a longer trial stand in for a third."""

    def __init__(self, earlier: SnapshotJournal, later: SnapshotJournal) -> None:
        self.snapshots = [earlier, later]
        steps = (earlier.header.step, later.header.step)
        self.intervals = self.latest = [Interval(*steps, earlier, later)]

    def grows(self, chain: Chain, total: str) -> bool:
        return self.intervals[0].change(chain, total) > 0

    def went_on_past(self, position: float) -> bool:
        return False
