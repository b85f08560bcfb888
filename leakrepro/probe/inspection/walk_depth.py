"""Decides how far a process's snapshots walk: the program's own objects, or the whole heap.

Libraries are most of a heap and seldom the leak. So the copies walk the program's objects first,
and go on only if those do not explain what the counters saw. They agree on that in shared memory.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from ..adapters.torch_overhead import gpu_bookkeeping
from ..counters import procfs
from ..resources import LEAST_PAGE_GROWTH
from .schedule import COUNTS, LEVELS

_UNEXPLAINED_SHARE = 0.1
# A copy that waits comes to own each page that the job writes meanwhile.
_SECONDS_FOR_A_SUCCESSOR = 3.0
_SECONDS_FOR_ITS_ANSWER = 10.0
_SLOTS = 8
_NEEDS_WHOLE, _OWN_SUFFICED, _TOO_COSTLY, _IN_TURNS, _STARTED, _MEASURED, _FIRST_LEVEL = range(7)


class Account(NamedTuple):
    """One snapshot's counters, in the order of LEVELS, and what the program's objects hold."""

    step: int
    levels: Sequence[int]
    held: Mapping[str, int]


def objects_explain(before: Account, now: Account, threshold: float) -> bool:
    """Whether the program's own objects grew by about as much as each counter that rose."""
    bytes_of_a_leak = max(threshold, 1) * (now.step - before.step)
    least = {"pages": LEAST_PAGE_GROWTH, **dict.fromkeys(COUNTS, 1)}
    on_gpus = max(now.held["gpu"] - before.held["gpu"], 0)
    slack = {
        # Page counts rise in strides, whatever is allocated.
        "pages": LEAST_PAGE_GROWTH,
        "host": on_gpus and gpu_bookkeeping(on_gpus, tensors=now.step - before.step),
    }
    rose = False
    for resource, earlier, later in zip(LEVELS, before.levels, now.levels):
        if later - earlier >= least.get(resource, bytes_of_a_leak):
            rose = True
            name = "host" if resource == "pages" else resource
            rest = later - earlier - (now.held[name] - before.held[name])
            if rest > max(_UNEXPLAINED_SHARE * (later - earlier), slack.get(resource, 0)):
                return False
    return rose


class WalkDepth:
    """The decision, in memory that the job and its copies share."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._job = os.getpid()
        self._shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("q")
        # Not shared: each copy keeps those that it was made with.
        self._number = 0
        self._is_in_turn = False

    @property
    def is_whole(self) -> bool:
        return bool(self._shared[_NEEDS_WHOLE])

    @property
    def became_whole_late(self) -> bool:
        """Whether the first snapshots left out the libraries, and later ones need them."""
        is_late = self.is_whole and bool(self._shared[_OWN_SUFFICED] or self.must_take_turns)
        return is_late and not self.has_ruled_out_libraries

    @property
    def has_ruled_out_libraries(self) -> bool:
        return bool(self._shared[_TOO_COSTLY])

    def rule_out_libraries(self) -> None:
        """Stops all later walks of the libraries, which have proved to cost too much memory."""
        self._shared[_TOO_COSTLY] = 1

    @property
    def must_take_turns(self) -> bool:
        """Whether the budget holds only one copy at a time."""
        return bool(self._shared[_IN_TURNS])

    @property
    def may_walk_libraries(self) -> bool:
        """Whether this copy may. It may not if it is one of too many that ran at once."""
        return not self.has_ruled_out_libraries and self._is_in_turn == self.must_take_turns

    def went_over_budget(self, is_alone: bool) -> None:
        """Records that a walk of the libraries did not fit. A copy that runs alone may yet."""
        self._shared[_TOO_COSTLY if is_alone or self._is_in_turn else _IN_TURNS] = 1

    def before_copy(self) -> None:
        self._number += 1
        self._is_in_turn = self.must_take_turns
        self._shared[_STARTED] = self._number

    def measured(self, levels: Sequence[int]) -> None:
        """Stores the job's counters for the newest copy, whose own are swollen by the tracers."""
        for place, level in zip(self._places(), levels):
            self._shared[place] = level
        self._shared[_MEASURED] = self._number

    def levels(self, wait: Callable[[], None]) -> list[int]:
        _wait_until(lambda: self._shared[_MEASURED] >= self._number, _SECONDS_FOR_ITS_ANSWER, wait)
        return [self._shared[place] for place in self._places()]

    def decide(self, before: Account, now: Account) -> None:
        suffices = not self.is_whole and objects_explain(before, now, self._threshold)
        self._shared[_OWN_SUFFICED if suffices else _NEEDS_WHOLE] = 1

    def is_whole_baseline_wanted(self, wait: Callable[[], None]) -> bool:
        """Whether the first copy must walk the libraries. It waits for the second to decide."""

        def has_successor() -> bool:
            return self._shared[_STARTED] > self._number

        def is_decided() -> bool:
            return self.is_whole or bool(self._shared[_OWN_SUFFICED])

        def has_news() -> bool:
            return self.is_whole or has_successor() or not procfs.is_running(self._job)

        _wait_until(has_news, _SECONDS_FOR_A_SUCCESSOR, wait)
        if not has_successor():
            return self.is_whole or procfs.is_running(self._job)
        _wait_until(is_decided, _SECONDS_FOR_ITS_ANSWER, wait)
        return self.is_whole or not is_decided()

    def _places(self) -> range:
        first = _FIRST_LEVEL + self._number % _SLOTS * len(LEVELS)
        return range(first, first + len(LEVELS))


def _wait_until(is_done: Callable[[], bool], seconds: float, wait: Callable[[], None]) -> None:
    deadline = monotonic() + seconds
    while not is_done() and monotonic() < deadline:
        wait()
