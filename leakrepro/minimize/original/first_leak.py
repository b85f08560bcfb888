"""The leak that the first run found, which every candidate must still have."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro.analysis.results import Finding, Report, Suspect
from leakrepro.analysis.suspects.paths import NATIVE_CODE_STEP
from leakrepro.experiment.signature import Signature, of_suspect
from leakrepro.probe.resources import (
    ANONYMOUS_RSS,
    HEAP_IN_USE,
    RESOURCES,
    SHARED_MEMORY,
    SIGNALS,
    UNSHARED_PAGES,
)
from leakrepro.report.sections.headlines import most_urgent_first

# For these the path, if there is one, is inferred: the counter is what shows them.
_NOT_SEEN_AS_OBJECTS = ("fragmentation", "gpu-fragmentation", "copy-on-access", "process-group")
# A trial of the unreduced program follows it for at most this long, or this many steps or stairs.
_LONGEST_SECONDS = 15.0
_LEAST_STEPS = 120
_LEAST_STAIRS = 6


@dataclass(frozen=True)
class Original:
    report: Report
    seconds: float

    @property
    def finding(self) -> Finding:
        """The leak that would end the job first, on the rank that explains it best."""
        first = most_urgent_first(self.report)[0]
        alike = [one for one in self.report.findings if one.resource == first.resource]
        return next((one for one in alike if one.suspects), alike[0])

    @property
    def suspect(self) -> Suspect | None:
        return next(iter(self.finding.suspects), None)

    @property
    def keeping_site(self) -> str | None:
        """The line that stores what is retained, or else the one that makes it."""
        suspect = self.suspect
        if suspect is None:
            return None
        return suspect.kept_at or (suspect.origin.site if suspect.origin else None)

    @property
    def was_inspected(self) -> bool:
        """If not, the lack of a suspect says nothing about what holds the leak."""
        return self.suspect is not None or self.finding.explained is not None

    @property
    def mechanism(self) -> str | None:
        return self.suspect.mechanism if self.suspect else None

    @property
    def threshold(self) -> float:
        return self.report.threshold

    @property
    def ranks(self) -> set[int]:
        return {one.rank for one in self.report.findings if one.resource == self.finding.resource}

    @property
    def steps(self) -> int:
        return max(rank.steps or 1 for rank in self.report.ranks)

    @property
    def rate(self) -> float:
        """The top suspect's growth per step, in one process."""
        workers = max(rank.workers for rank in self.report.ranks)
        share = self.suspect.share if self.suspect else 1.0
        each = share / max(workers, 1) if self.finding.process == "worker" else share
        return (self.finding.per_step or 0.0) * each

    @property
    def has_objects(self) -> bool:
        suspect = self.suspect
        if suspect is None or not suspect.chain or suspect.mechanism in _NOT_SEEN_AS_OBJECTS:
            return False
        return suspect.owner is None and suspect.chain[-1][0] != NATIVE_CODE_STEP

    @property
    def is_in_pages(self) -> bool:
        pages = (ANONYMOUS_RSS, UNSHARED_PAGES, SHARED_MEMORY)
        return self.counters(self.finding.resource) in [signal.counters for signal in pages]

    @property
    def library_root(self) -> tuple[str, str] | None:
        """The module and the global that hold the leak, for a trial's snapshot to walk.

        If the module is the project's own, a trial finds no such library, and walks it anyway.
        """
        chain = self.suspect.chain if self.suspect else []
        return (chain[0][0], chain[1][0]) if len(chain) > 1 and chain[0][0].endswith(".") else None

    @property
    def enough_seconds(self) -> float | None:
        """How long a trial must run to show the leak. None if it is to run to its end."""
        each = max(rank.step_seconds or 0.0 for rank in self.report.ranks)
        period = self.finding.stair.period if self.finding.stair else 0
        longest = max(_LONGEST_SECONDS, each * max(_LEAST_STEPS, _LEAST_STAIRS * period))
        if self.report.failure:
            return min(0.6 * each * self.steps, longest)
        if self.report.stopped_by or each * self.steps > longest:
            return min(max(1.2 * each * self.steps, 0.05), longest)
        return None

    def suspects(self, resource: str) -> list[Signature]:
        """The top suspect, and those with its mechanism, which may be as large in another run."""
        alike = (one for one in self.finding.suspects if one.mechanism == self.mechanism)
        kept = list(alike)[: None if self.mechanism == "native-hook" else 1]
        return [of_suspect(one, resource) for one in kept]

    def counters(self, resource: str) -> tuple[str, ...]:
        if resource == "gpu":
            return ("reserved",) if self.finding.kind == "fragmentation" else ("allocated",)
        if resource != self.finding.resource:  # it has moved from the GPU
            return HEAP_IN_USE
        signal = SIGNALS.get(self.finding.signal)
        return signal.counters if signal else RESOURCES[resource].counters

    def period_in(self, turns: int) -> int | None:
        """The period of a periodic leak, if a loop of this many iterations has three of them."""
        stair = self.finding.stair
        return max(round(stair.period), 1) if stair and 3 * stair.period <= turns else None
