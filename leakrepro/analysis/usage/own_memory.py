"""The most memory that leakrepro itself took on any one node."""

from __future__ import annotations

from collections.abc import Iterator

from leakrepro.analysis.results import OwnPeak
from leakrepro.record.run import Node, Process, Run

# A start, an end, and the most that all the copies of one process cost between them.
_Spell = tuple[float, float, float]


def own_peak(run: Run) -> OwnPeak | None:
    """None for a run that did not record it."""
    processes: dict[Node, list[Process]] = {}
    for life in (life for rank in run.ranks for life in (*rank.earlier, rank)):
        processes.setdefault(life.node, []).extend([life.main, *life.workers])
    peaks = []
    for node in run.nodes:
        if supervisor := node.last("own-memory"):
            inspection = _highest_sum([list(_spells(one)) for one in processes.get(node, [])])
            peaks.append(OwnPeak(supervisor["rss"] + inspection, supervisor["rss"], inspection))
    return max(peaks, key=lambda peak: peak.bytes, default=None)


def _spells(process: Process) -> Iterator[_Spell]:
    for snapshot in process.snapshots:
        if summary := snapshot.last("summary"):
            yield snapshot.header["time"], summary["time"], summary.get("cost") or 0
    if track := process.inside:
        started: dict[int, float] = {one["pid"]: one["time"] for one in track.events("snapshot")}
        for lost in track.events("snapshot-lost"):
            ended: float = lost["time"]
            yield started.get(lost["pid"], ended), ended, lost["cost"]


def _highest_sum(processes: list[list[_Spell]]) -> float:
    """An upper bound: copies that lived at the same time are taken to have peaked together."""

    def at(time: float, spells: list[_Spell]) -> float:
        return max((cost for start, end, cost in spells if start <= time <= end), default=0)

    inspected = list(filter(None, processes))
    starts = (start for spells in inspected for start, _, _ in spells)
    return max((sum(at(start, spells) for spells in inspected) for start in starts), default=0)
