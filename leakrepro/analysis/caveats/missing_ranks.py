"""Which of the job's ranks and nodes the folders hold nothing of."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro.record.roles import world_size
from leakrepro.record.run import Run
from leakrepro.units import name_ranks


@dataclass(frozen=True)
class Gaps:
    # Ranks that should have started on a node that was recorded.
    silent_ranks: list[int]
    # Those of the nodes that were not, and these nodes' numbers where the launcher gave any.
    remote_ranks: list[int]
    nodes: list[int]

    @property
    def sentence(self) -> str:
        who = name_ranks(self.remote_ranks)
        if self.nodes:
            nodes = name_ranks(self.nodes).replace("rank", "node")
            who = f"{nodes} ({who}) {'is' if len(self.nodes) == 1 else 'are'} missing"
        else:
            who = f"nothing was recorded of {who}"
        return f"{who}; give every node's folder to `leakrepro report`"


def find_gaps(run: Run) -> Gaps:
    header = run.node.header
    seen = {rank.number for rank in run.ranks}
    # An elastic job may have changed its size, and what counts is its last one.
    restart = max((rank.place.get("restart") or 0 for rank in run.ranks), default=0)
    latest = [rank for rank in run.ranks if (rank.place.get("restart") or 0) == restart]
    each = next(filter(None, (r.place.get("local_world") for r in latest)), header["nproc"])
    world = max(filter(None, (world_size(rank.main) for rank in latest)), default=None)
    world = world or max((each or 1) * header.get("nnodes", 1), max(seen, default=0))
    unseen = sorted(set(range(world)) - seen)
    if not seen and not each:
        return Gaps(unseen, [], [])
    if not each:
        return Gaps([], unseen, [])
    present = {number // each for number in seen} or {header.get("node_rank") or 0}
    # Only `run` knows that it started every rank of its node.
    silent = [n for n in unseen if n // each in present and header.get("mode", "run") == "run"]
    absent = sorted({number // each for number in unseen} - present)
    return Gaps(silent, sorted({*unseen} - {*silent}), absent)
