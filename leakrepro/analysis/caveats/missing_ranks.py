"""Finds the ranks and nodes of a job of which nothing was recorded."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro.record.roles import world_size
from leakrepro.record.run import Run


@dataclass(frozen=True)
class Gaps:
    # Ranks that should have started on a node that was recorded.
    silent_ranks: list[int]
    # Ranks on nodes that were not recorded, and those nodes' numbers if the launcher gave any.
    remote_ranks: list[int]
    nodes: list[int]


def find_gaps(run: Run) -> Gaps:
    header = run.node.header
    seen = {rank.number for rank in run.ranks}
    # An elastic job may have changed its size, and what counts is its last one.
    restart = max((rank.place.restart for rank in run.ranks), default=0)
    latest = [rank for rank in run.ranks if rank.place.restart == restart]
    each = next(filter(None, (r.place.local_world for r in latest)), header.nproc)
    world = max(filter(None, (world_size(rank.main) for rank in latest)), default=None)
    world = world or max((each or 1) * header.nnodes, max(seen, default=0))
    unseen = sorted(set(range(world)) - seen)
    if not seen and not each:
        return Gaps(unseen, [], [])
    if not each:
        return Gaps([], unseen, [])
    present = {number // each for number in seen} or {header.node_rank or 0}
    # Only `run` knows that it started every rank of its node.
    silent = [n for n in unseen if n // each in present and not header.is_watched]
    absent = sorted({number // each for number in unseen} - present)
    return Gaps(silent, sorted({*unseen} - {*silent}), absent)
