"""Divides a minimization's budget among its phases."""

from __future__ import annotations

from time import monotonic

# With less, not even a small script can be run, found in a trial and verified.
LEAST_SECONDS = 60.0
_FIRST_RUN_SHARE = 0.5
_MOST_VERIFYING_SHARE = 0.25
_SECONDS_TO_START = 5.0
# For ending the last run, and writing its report.
_SECONDS_TO_END = 5.0


class Schedule:
    """Times are on the monotonic clock. `run_seconds` is how long the first run took."""

    def __init__(self, budget: float) -> None:
        self._started = monotonic()
        self._budget = budget
        self._length = max(budget, LEAST_SECONDS)
        self.end = self._started + self._length - _SECONDS_TO_END

    @property
    def first_run_seconds(self) -> float:
        return _FIRST_RUN_SHARE * self._length

    def search_ends(self, run_seconds: float) -> float:
        return self.end - self._to_verify(run_seconds)

    def may_go_on(self, run_seconds: float) -> bool:
        """Whether a new edit leaves the time to confirm it by a whole trial, and to verify it."""
        needed = 1.5 * self._to_verify(run_seconds) + _SECONDS_TO_END
        return monotonic() + needed * self._budget / self._length < self._started + self._budget

    def _to_verify(self, run_seconds: float) -> float:
        return min(run_seconds + _SECONDS_TO_START, _MOST_VERIFYING_SHARE * self._length)
