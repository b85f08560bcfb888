"""Tells when a job must be stopped for the memory that it takes, and how much it has left."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from time import monotonic

from leakrepro.probe.counters import procfs
from leakrepro.probe.counters.machine_limits import Machine
from leakrepro.probe.inspection import clone
from leakrepro.record.events import Stop
from leakrepro.record.folder import write_atomically
from leakrepro.sampler.pace import Pace
from leakrepro.sampler.sampler import SampledProcess, Sampler

_MIB = 1024**2
# What the machine must keep, to end the job and write its report.
_RESERVE_SHARE, _LEAST_RESERVE, _MOST_RESERVE = 0.02, 64 * _MIB, 1024 * _MIB
# The room is that at the job's recent peak, as a step's own memory comes again at the next.
_RECENT_SECONDS = 2.0


class MemoryGuard:
    """Keeps a node's job and its snapshot copies, together, under `limit`.

    What the job leaves of it is kept in `room_file`, for the probes. `machine` is guarded if given.
    """

    def __init__(self, limit: float | None, machine: Machine | None, room_file: Path) -> None:
        self._limit = limit
        self._machine = machine
        self._room_file = room_file
        self._room: int | None = None
        self._recent: deque[tuple[float, int]] = deque()
        self._job_pace = Pace(0.2, share=0.05, longest_gap=0.1)
        self._machine_pace = Pace(0.0, share=0.01, longest_gap=0.1)

    def check(self, sampler: Sampler) -> Stop | None:
        """Why the job must be stopped now, if it must. Snapshot copies are ended first."""
        # Forked workers' RSS counts shared pages over and over, but the true sum is costly.
        at_most = sum(one.stat.rss for one in sampler.watched.values())
        stop = self._over_limit(sampler, at_most) or self._out_of_memory(sampler, at_most)
        if stop and (copies := sampler.find_copies()):
            for pid in copies:
                clone.kill(pid)
            return None
        return stop

    def _over_limit(self, sampler: Sampler, at_most: int) -> Stop | None:
        if self._limit is None or not sampler.watched or not self._job_pace.is_due:
            return None
        with self._job_pace.measuring():
            if at_most < self._limit / 2:  # the copies then have half of what is left, at most
                self._publish_room(self._limit - at_most)
                return None
            used = _shares(sampler.watched)
            copies = sum(procfs.sharing(pid).get("pss", 0) for pid in sampler.find_copies())
            room = self._limit - sum(used.values()) - copies
            self._publish_room(room)
        return _stop("memory-limit", self._limit, used) if room < 0 else None

    def _out_of_memory(self, sampler: Sampler, at_most: int) -> Stop | None:
        if not (self._machine and self._machine_pace.is_due):
            return None
        with self._machine_pace.measuring():
            values = self._machine.read()
        total = values["host.total"]
        reserve = min(max(_RESERVE_SHARE * total, _LEAST_RESERVE), _MOST_RESERVE)
        # Stopping a job that holds next to nothing would not save the machine.
        if values["host.free"] + values.get("swap.free", 0) < reserve < at_most:
            return _stop("low-memory", total, _shares(sampler.watched))
        return None

    def _publish_room(self, room: float) -> None:
        self._recent.append((monotonic(), max(int(room), 0) // _MIB * _MIB))
        while self._recent[0][0] < self._recent[-1][0] - _RECENT_SECONDS:
            self._recent.popleft()
        least = min(size for _, size in self._recent)
        if least != self._room:
            self._room = least
            with contextlib.suppress(OSError):
                write_atomically(self._room_file, str(least))


def _shares(watched: Mapping[int, SampledProcess]) -> dict[int, int]:
    shares = {pid: procfs.sharing(pid).get("pss") for pid in watched}
    return {
        pid: watched[pid].stat.rss * procfs.is_running(pid) if share is None else share
        for pid, share in shares.items()
    }


def _stop(reason: str, limit: float, used: dict[int, int]) -> Stop:
    largest = max(used, key=lambda pid: used[pid])
    return Stop(monotonic(), reason, limit, sum(used.values()), largest, used[largest])
