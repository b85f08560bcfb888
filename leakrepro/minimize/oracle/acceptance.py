"""Decides whether a candidate still has the same leak, and no other."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from leakrepro.experiment.judge import Outcome
from leakrepro.experiment.rates import BETWEEN_EDITS
from leakrepro.experiment.signature import Signature
from leakrepro.minimize.oracle.trial_runner import Placement
from leakrepro.minimize.syntax.program import Effect, Program
from leakrepro.probe.resources import RESOURCES

# The leak is to stay this many times the threshold, or near its own rate if that is less.
_WELL_ABOVE = 16
_NEAR = 0.7
# A maintainer sees this much a turn in `top`.
_PLAIN_TO_SEE = 256 * 1024
_LEAST_SHARE = 0.05
_MOST_SLOWDOWN = 3
_SECONDS_OF_NOISE = 2.0


@dataclass(frozen=True)
class Sighting:
    """The leak as one run of a program showed it. Rates are per iteration, on the worst rank."""

    rate: float
    ranks: frozenset[int]
    # What else grows without a bound.
    others: list[Signature] = field(default_factory=list)
    seconds: float = 0.0


class Oracle(ABC):
    """Accepts or rejects candidates. A subclass says how one is run: as a trial, or a whole run."""

    def __init__(self, placement: Placement, resource: str, threshold: float) -> None:
        self.placement = placement
        self.resource = resource
        self.threshold = threshold
        self.least_rate = 0.0
        self._seen: dict[tuple[str, bool], Sighting | Outcome] = {}

    @abstractmethod
    def look(self, program: Program, thoroughly: bool) -> Sighting | Outcome:
        """Runs a program, to its end if `thoroughly`. Gives the leak, or why it was not seen."""

    def sighting(self, program: Program, thoroughly: bool) -> Sighting | None:
        """A cached `look`. None if the leak was not seen."""
        key = (program.code, thoroughly)
        if key not in self._seen:
            self._seen[key] = self.look(program, thoroughly)
        seen = self._seen[key]
        return seen if isinstance(seen, Sighting) else None

    def known(self, program: Program) -> Sighting | Outcome | None:
        """The cached result of a thorough look, if there has been one."""
        return self._seen.get((program.code, True))

    def moves_to(self, placement: Placement, program: Program, thoroughly: bool) -> bool:
        """Switches to these ranks and files if the program leaks with them too. True if so."""
        former, old = self.placement, self.sighting(program, thoroughly)
        self.placement = placement
        try:
            new = self.look(program, thoroughly)
        finally:
            self.placement = former
        if isinstance(new, Sighting) and self._is_the_same(old, new, Effect.NONE):
            self.placement = placement
        return self.placement is placement

    def set_floor(self, rate: float) -> None:
        most = 0.5 if RESOURCES[self.resource].is_count else _WELL_ABOVE * self.threshold
        least = 0.0 if RESOURCES[self.resource].is_count else min(0.95 * rate, 2 * self.threshold)
        self.least_rate = max(min(_NEAR * rate, most), least)

    def accepts(
        self, before: Program, after: Program, effect: Effect, thoroughly: bool = False
    ) -> bool:
        new = self.sighting(after, thoroughly)
        if new is None or new.rate < self.least_rate:
            return False
        return self._is_the_same(self.sighting(before, thoroughly), new, effect)

    def _is_the_same(self, old: Sighting | None, new: Sighting, effect: Effect) -> bool:
        if new.rate < self.least_rate:
            return False
        if old is None:  # it was a lucky pass, or an unlucky look; the candidate's own is good
            return not self._new_leaks(Sighting(new.rate, new.ranks), new)
        # Without its arguments, a model may take its default size.
        if new.seconds > _MOST_SLOWDOWN * old.seconds + _SECONDS_OF_NOISE:
            return False
        if effect is Effect.RESIZES and new.rate < min(0.9 * old.rate, _PLAIN_TO_SEE):
            return False
        if effect is not Effect.QUICKENS and BETWEEN_EDITS.is_faster(new.rate, old.rate):
            return False
        # A rank that was clean has lost what kept it so, unless a guard has just been unwrapped.
        if effect is not Effect.QUICKENS and not new.ranks <= old.ranks:
            return False
        return not self._new_leaks(old, new)

    def _new_leaks(self, old: Sighting, new: Sighting) -> list[Signature]:
        def matters(leak: Signature) -> bool:
            if RESOURCES[leak.resource].is_count:
                return True
            share = _LEAST_SHARE * new.rate if leak.resource == self.resource else 0
            return leak.rate >= max(self.threshold, share)

        def is_known(leak: Signature) -> bool:
            same = [one for one in old.others if one.resource == leak.resource]
            rate = sum(one.rate for one in same if one.is_held_as(leak))
            return not BETWEEN_EDITS.is_faster(leak.rate, rate * max(new.rate / old.rate, 1))

        return [leak for leak in new.others if matters(leak) and not is_known(leak)]
