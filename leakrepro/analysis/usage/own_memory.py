"""The most memory that leakrepro itself took on any one node."""

from __future__ import annotations

from collections.abc import Iterator

from leakrepro.analysis.results import OwnPeak
from leakrepro.record.events import SnapshotLost, SnapshotStarted, SnapshotSummary, SupervisorMemory
from leakrepro.record.process import Process
from leakrepro.record.run import Node, Run

# A start, an end, and the most that all the copies of one process cost between them.
_CopyLife = tuple[float, float, float]


def own_peak(run: Run) -> OwnPeak | None:
    """leakrepro's own peak on the node where it was highest. None if it was not recorded."""
    processes: dict[Node, list[Process]] = {}
    for life in (life for rank in run.ranks for life in (*rank.earlier, rank)):
        processes.setdefault(life.node, []).extend([life.main, *life.workers])
    peaks = []
    for node in run.nodes:
        if supervisor := node.last(SupervisorMemory):
            inspection = _highest_sum([list(_copies(one)) for one in processes.get(node, [])])
            peaks.append(OwnPeak(supervisor.rss + inspection, supervisor.rss, inspection))
    return max(peaks, key=lambda peak: peak.bytes, default=None)


def _copies(process: Process) -> Iterator[_CopyLife]:
    for snapshot in process.snapshots:
        if summary := snapshot.last(SnapshotSummary):
            yield snapshot.header.time, summary.time, summary.cost or 0
    if journal := process.inside:
        started = {one.pid: one.time for one in journal.events(SnapshotStarted)}
        for lost in journal.events(SnapshotLost):
            yield started.get(lost.pid, lost.time), lost.time, lost.cost


def _highest_sum(processes: list[list[_CopyLife]]) -> float:
    """An upper bound: copies that lived at the same time are taken to have peaked together."""

    def at(time: float, copies: list[_CopyLife]) -> float:
        return max((cost for start, end, cost in copies if start <= time <= end), default=0)

    inspected = list(filter(None, processes))
    starts = (start for copies in inspected for start, _, _ in copies)
    return max((sum(at(start, copies) for copies in inspected) for start in starts), default=0)
