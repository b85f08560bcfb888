"""Decides whether a leak's rate has changed by more than it varies anyway."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    """Two rates differ if one is more than `factor` times the other."""

    factor: float

    def is_faster(self, now: float, before: float, least: float = 0, margin: float = 0) -> bool:
        """Whether `now` is higher by over the factor, the `least` rise and the rates' `margin`."""
        return now - margin > max(self.factor * before, before + least)

    def is_same(self, one: float, other: float) -> bool:
        return not (self.is_faster(one, other) or self.is_faster(other, one))


# The same program on the same machine, as `check` runs it every night.
BETWEEN_RUNS = Tolerance(1.1)
# A program and its next reduction. Beyond this, something that used to be released no longer is.
BETWEEN_EDITS = Tolerance(1.35)
# A bundle, replayed with other versions of its libraries.
BETWEEN_MACHINES = Tolerance(2.0)


@dataclass
class Spread:
    """A quantity over repeated runs, whose range shows how much it varies anyway."""

    median: float
    low: float
    high: float
    runs: int

    def is_within_noise_of(self, other: Spread) -> bool | None:
        """None if there are too few repeats to tell."""
        if max(self.runs, other.runs) < 2:
            return None
        widest = max(self.high - self.low, other.high - other.low)
        overlap = self.low <= other.high and other.low <= self.high
        if overlap or abs(self.median - other.median) <= widest:
            return True
        return False if min(self.runs, other.runs) > 1 else None
