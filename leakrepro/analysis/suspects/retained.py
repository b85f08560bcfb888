"""Finds the suspects that are Python objects, and any bound on their growth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.growth import Growth, growth_points, summary_of
from leakrepro.analysis.suspects.mechanisms import mechanism_of
from leakrepro.analysis.suspects.paths import write_path
from leakrepro.probe.heap.walk import GARBAGE
from leakrepro.record.events import Chain, SiteTally, SourceLine

# CPython runs a full collection once its oldest generation has grown by a quarter.
_FULL_COLLECTION_GROWTH = 0.25


@dataclass(frozen=True)
class Bound:
    """What will stop a suspect's growth: a container's limit or, without a path, the collector."""

    path: str | None = None
    entries: int = 0
    most: int = 0

    def as_remark(self) -> Remark:
        if self.path is None:
            return Remark("bound/garbage")
        return Remark("bound/container", path=self.path, entries=self.entries, most=self.most)


@dataclass
class Candidate:
    """A suspect, before it is weighed against the others."""

    type: str
    rate: float
    mechanism: str
    # What makes it the same suspect in another process or run.
    identity: str
    chain: Chain = ()
    path: str | None = None
    count_rate: float | None = None
    detail: str | None = None
    # As in `Suspect`.
    owner: str | None = None
    inherited: float | None = None
    other_chains: list[Chain] = field(default_factory=list)
    tallies: list[SiteTally] = field(default_factory=list)
    # What it will have grown to when something stops it, and what that something is.
    ceiling: float | None = None
    bound: Bound | None = None
    is_bound_a_guess: bool = False
    full_at: float | None = None
    kept_at: SourceLine | None = None
    package: str | None = None
    # The fitted slope over the growth between the snapshots; `rate` is on the scale of the former.
    scale: float = 1.0


def retained(growth: Growth, resource: str) -> Iterator[Candidate]:
    for point, rate in growth_points(growth, resource):
        # An estimate changes with its sample, as when a large data set is shuffled.
        is_estimate = growth.row(point).estimated and not growth.grows(point, "count")
        if not (is_estimate and rate > 2 * growth.measured_rate):
            yield candidate_at(growth, point, rate, resource, resource)


def candidate_at(growth: Growth, point: Chain, rate: float, total: str, resource: str) -> Candidate:
    """The suspect whose growth begins at `point`. `total` names the column that weighs it."""
    inside = [chain for chain in growth.growing(total) if chain[: len(point)] == point]
    multiplies = growth.grows(point, "count")
    shown, count_rate = _heaviest_content(growth, point, inside if multiplies else [], total)
    way = [shown[:length] for length in range(len(shown), len(point) - 1, -1)]
    traits = {trait for chain in way for trait in growth.row(chain).traits}
    row = growth.row(shown)
    mechanism = mechanism_of(shown, traits, resource, multiplies)
    if mechanism == "container" and point[-1][1].startswith("generator "):
        mechanism = "generator"
    candidate = Candidate(
        type=shown[-1][1],
        rate=rate,
        mechanism=mechanism,
        identity=f"{write_path(point)} {point[-1][1]}",
        chain=shown,
        path=write_path(growth.public_chain(shown), growth.row(shown[:1]).cycle),
        count_rate=count_rate if multiplies else None,
        detail=row.detail or ", ".join(row.handles) or None,
        other_chains=growth.other_chains(way),
        kept_at=growth.kept_at(point),
        package=growth.row(point).package,
        tallies=[
            tally
            for of_blocks in (True, False)
            for chain in way
            for tally in growth.latest_sites(chain, of_blocks=of_blocks)[:2]
        ],
    )
    if multiplies:
        _find_bound(growth, point, total, candidate)
    return candidate


def _heaviest_content(
    growth: Growth, point: Chain, inside: list[Chain], total: str
) -> tuple[Chain, float]:
    """The chain and count rate of the class that makes a retained object heavy."""
    own = {chain: growth.rate(chain, total) for chain in inside}
    for chain in inside:
        if chain != point and chain[:-1] in own:
            own[chain[:-1]] -= growth.rate(chain, total)
    by_class: Counter[str] = Counter()
    for chain, rate in own.items():
        by_class[chain[-1][1]] += int(1000 * rate)
    for heaviest, weight in by_class.most_common(1):
        if weight >= 1000 * growth.rate(point, total) / 2:
            alike = sorted(chain for chain in inside if chain[-1][1] == heaviest)
            return max(alike, key=own.__getitem__), sum(growth.rate(c, "count") for c in alike)

    shown = point
    while True:
        children = [chain for chain in inside if chain[:-1] == shown]
        heavy = [c for c in children if growth.rate(c, total) > growth.rate(point, total) / 2]
        if not heavy:
            return shown, growth.rate(shown, "count")
        shown = heavy[0]


def _find_bound(growth: Growth, point: Chain, total: str, candidate: Candidate) -> None:
    held = growth.row(point).total(total)
    declared = growth.row(point[:-1]).bound
    last = growth.intervals[-1].later
    if declared:
        entries, most, *guesses = declared
        candidate.is_bound_a_guess = any(guesses)
        candidate.ceiling = held * most / max(entries, 1)
        candidate.bound = Bound(write_path(point[:-1]), entries, most)
    elif point[0][0] == GARBAGE and last.header.gc_enabled and total in ("host", "gpu"):
        population = summary_of(last).tracked
        each = growth.rate(point, total) / max(growth.rate(point, "objects"), 1e-9)
        candidate.ceiling = each * population * _FULL_COLLECTION_GROWTH
        candidate.bound = Bound()

    if candidate.ceiling is not None and growth.rate(point, total) > 0:
        steps_left = max(candidate.ceiling - held, 0) / growth.rate(point, total)
        candidate.full_at = growth.intervals[-1].end + steps_left
        if growth.went_on_past(candidate.full_at):
            candidate.ceiling = candidate.bound = None
