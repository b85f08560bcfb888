"""Tells when a job must be stopped for the memory that it takes."""

from __future__ import annotations

from collections.abc import Mapping

from leakrepro.probe import procfs
from leakrepro.probe.limits import Machine
from leakrepro.record.track import Event
from leakrepro.sampler.pace import Pace
from leakrepro.sampler.sampler import Watched

_MIB = 1024**2
# What the machine must keep, to end the job and write its report.
_RESERVE_SHARE, _LEAST_RESERVE, _MOST_RESERVE = 0.02, 64 * _MIB, 1024 * _MIB


class MemoryGuard:
    """`limit` is for the job's processes on this node together. `machine` is guarded if given."""

    def __init__(self, limit: float | None, machine: Machine | None) -> None:
        self._limit = limit
        self._machine = machine
        self._job_pace = Pace(0.2, share=0.05, longest_gap=0.1)
        self._machine_pace = Pace(0.0, share=0.01, longest_gap=0.1)

    def check(self, watched: Mapping[int, Watched]) -> Event | None:
        """The fields of the stop, if it is time for one."""
        # Forked workers' RSS counts shared pages over and over, but the true sum is costly.
        at_most = sum(one.stat.rss for one in watched.values())
        if self._limit is not None and at_most > self._limit and self._job_pace.is_due:
            with self._job_pace.measuring():
                used = _shares(watched)
            if sum(used.values()) > self._limit:
                return _stop("memory-limit", self._limit, used)
        if self._machine and self._machine_pace.is_due:
            with self._machine_pace.measuring():
                values = self._machine.read()
            total = values["host.total"]
            reserve = min(max(_RESERVE_SHARE * total, _LEAST_RESERVE), _MOST_RESERVE)
            # Stopping a job that holds next to nothing would not save the machine.
            if values["host.free"] + values.get("swap.free", 0) < reserve < at_most:
                return _stop("low-memory", total, _shares(watched))
        return None


def _shares(watched: Mapping[int, Watched]) -> dict[int, int]:
    shares = {pid: procfs.sharing(pid).get("pss") for pid in watched}
    return {
        pid: watched[pid].stat.rss * procfs.is_running(pid) if share is None else share
        for pid, share in shares.items()
    }


def _stop(reason: str, limit: float, used: dict[int, int]) -> Event:
    largest = max(used, key=used.__getitem__)
    fields = {"reason": reason, "limit": limit, "used": sum(used.values())}
    return {**fields, "largest": largest, "largest_used": used[largest]}
