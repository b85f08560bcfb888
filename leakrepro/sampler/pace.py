"""Decides how often to repeat a measurement that costs the job CPU time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, thread_time


class Pace:
    """Says when a measurement is due.

    That is often at first, since some jobs last a second, and then at most `share` of a core.
    """

    def __init__(
        self, credit_seconds: float, share: float = 0.02, longest_gap: float = 1.0
    ) -> None:
        self._born = monotonic()
        self._credit = credit_seconds
        self._share = share
        self._longest_gap = longest_gap
        self._due = 0.0

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due

    @contextmanager
    def measuring(self) -> Iterator[None]:
        start, cpu_start = monotonic(), thread_time()
        yield
        cost = thread_time() - cpu_start
        self._credit -= cost
        by_age = min((start - self._born) / 200, self._longest_gap)
        self._due = start + max(by_age, cost * 3 if self._credit > 0 else cost / self._share)
