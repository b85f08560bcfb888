"""What makes two leaks the same: the retained type, from the same origin, in the same holder."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from leakrepro.analysis.results import Suspect
from leakrepro.analysis.suspects.growth import Chain, Growth, Interval, growth_points
from leakrepro.analysis.suspects.retained import candidate_at
from leakrepro.probe.heap.table import TOTALS
from leakrepro.record.journal_reader import JournalReader

# A path's variables and attributes: not its keys, nor the functions that it passes through.
_NAME = re.compile(r"(?<![\w'<])[^\W\d]\w*(?![\w'>(])")
_PLUMBING = ("self", "grad_fn")
_RESOURCES = TOTALS[TOTALS.index("host") :]


@dataclass(frozen=True)
class Leak:
    """Class names are bare, since inlining moves a class from its module."""

    resource: str
    mechanism: str
    type: str
    # The class that multiplies or swells, and the last name on the way to it.
    member: str
    holder: str
    names: frozenset[str]
    classes: frozenset[str]
    rate: float = 0.0
    # The lines that made it, where that is known.
    lines: frozenset[int] = frozenset()
    is_bounded: bool = False

    def is_held_as(self, other: Leak) -> bool:
        """Inlining may put a prefix on a name."""
        named = not self.holder or any(name.endswith(self.holder) for name in other.names)
        return named and self.member in other.classes

    def is_found_in(self, other: Leak) -> bool:
        return (
            (self.resource, self.mechanism) == (other.resource, other.mechanism)
            and self.is_bounded == other.is_bounded
            and self.is_held_as(other)
            and self.type in other.classes
        )

    def is_reported_as(self, suspect: Leak) -> bool:
        """A report shows only the heaviest thing inside each retained object."""
        return self.mechanism == suspect.mechanism and self.is_held_as(suspect)


def of_suspect(suspect: Suspect, resource: str, script: str) -> Leak:
    chain = tuple((step, kind) for step, kind in suspect.chain)
    # A report does not say where in the path growth begins. It is nearly always the first item.
    first_item = next((at + 1 for at, (step, _) in enumerate(chain) if "[*]" in step), len(chain))
    point = chain[:1] if chain and chain[0][0].startswith("<") else chain[:first_item]
    places = (site.rpartition(":") for site in suspect.sites)
    lines = (int(number) for name, _, number in places if name == script)
    return _leak(resource, suspect.mechanism, point, [chain], suspect.type, suspect.per_step, lines)


def between(earlier: JournalReader, later: JournalReader) -> list[Leak]:
    """All that grew from one snapshot to the next, the largest first."""
    growth, found = _OneInterval(earlier, later), []
    for resource in _RESOURCES:
        growing = growth.growing(resource)
        for point, rate in growth_points(growth, resource):
            candidate = candidate_at(growth, point, rate, resource, resource)
            inside = [chain for chain in growing if chain[: len(point)] == point]
            lines = (frame[1] for tally in candidate.tallies for frame in tally["users"][:1])
            bounded = candidate.ceiling is not None
            mechanism, kind = candidate.mechanism, candidate.type
            found.append(_leak(resource, mechanism, point, inside, kind, rate, lines, bounded))
    return sorted(found, key=lambda leak: -leak.rate)


def _leak(
    resource: str,
    mechanism: str,
    point: Chain,
    inside: list[Chain],
    kind: str,
    rate: float | None,
    lines: Iterable[int],
    is_bounded: bool = False,
) -> Leak:
    return Leak(
        resource=resource,
        mechanism=mechanism,
        type=_bare(kind),
        member=_bare(point[-1][1] if point else kind),
        holder=next(reversed(_names(point)), ""),
        names=frozenset(name for chain in inside for name in _names(chain)),
        classes=frozenset({_bare(kind), *(_bare(one) for chain in inside for _, one in chain)}),
        rate=rate or 0.0,
        lines=frozenset(lines),
        is_bounded=is_bounded,
    )


def _names(chain: Chain) -> list[str]:
    found = (name for step, _ in chain for name in _NAME.findall(step))
    return [name for name in found if name not in _PLUMBING]


def _bare(kind: str) -> str:
    """Of "method Saver.save" only "save" is left, since the method may become a function."""
    return re.split(r"[. ]", kind)[-1]


class _OneInterval(Growth):
    """A trial takes two snapshots: the counters, and a longer trial, make up for the third."""

    def __init__(self, earlier: JournalReader, later: JournalReader) -> None:
        self.snapshots = [earlier, later]
        steps = (earlier.header["step"], later.header["step"])
        self.intervals = self.latest = [Interval(*steps, earlier, later)]

    def grows(self, chain: Chain, total: str) -> bool:
        return self.intervals[0].change(chain, total) > 0

    def went_on_past(self, position: float) -> bool:
        return False
