"""Finds each rank's descendants, and writes what /proc and NVML say of them."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from time import monotonic

from leakrepro.probe.counters import procfs
from leakrepro.probe.counters.machine_limits import Machine
from leakrepro.probe.recording.journal import TIMER, Journal, new_path
from leakrepro.record.folder import ENDED_WORKERS_KEPT, SAMPLER_FOLDER
from leakrepro.sampler.nvml import Gpus
from leakrepro.sampler.pace import Pace
from leakrepro.sampler.process_tree import ProcessTree, given_place, is_copy, is_python

# Copy-on-access shows only in a worker's page counts, so a young worker's are read more often.
WORKER_CREDIT_SECONDS = 0.3
WORKERS_WITH_CREDIT = 32


class SampledProcess:
    """A process that is being sampled."""

    def __init__(self, rank: int, stat: procfs.Stat, journal: Journal, credit: float) -> None:
        self.rank = rank
        self.is_rank = False
        self.journal = journal
        self.pace = Pace(credit)
        # Read at every poll, so that the last moments of a killed process are known.
        self.stat = stat
        self.peak = stat.rss
        self.last_alive = monotonic()


class Sampler:
    """Samples a node's processes from outside, and writes a journal for each.

    The Python processes below `command` are watched too, since they may have no probe.
    """

    def __init__(
        self, folder: Path, node: str, machine: Machine, command: int | None, adopter: int
    ) -> None:
        self._adopter = adopter
        self.watched: dict[int, SampledProcess] = {}
        self._folder = str(folder / SAMPLER_FOLDER)
        self._node = node
        self._command = command
        self._machine = machine
        self._gpus = Gpus()
        self._journal = self._open("machine", gpus=self._gpus.names, gpu_gap=self._gpus.gap)
        self._workers_seen = 0
        self._ended: deque[str] = deque()
        self._most_ranks = 1
        self._search = Pace(0.2)
        self._machine_pace = Pace(0.0)
        self._gpu_pace = Pace(0.2)

    def sample(self, ranks: Mapping[int, int]) -> None:
        """Takes the samples that are due. `ranks` gives each rank's number by its process id."""
        if self._search.is_due or not ranks.keys() <= self.watched.keys():
            with self._search.measuring():
                self._find_processes(ranks)
        self._most_ranks = max(self._most_ranks, len(ranks))
        alive = [self._sample_process(pid, pid in ranks) for pid in list(self.watched)]
        # The kernel's count of OOM kills is wanted from just after a death.
        if self._machine_pace.is_due or not all(alive):
            with self._machine_pace.measuring():
                self._journal.sample(TIMER, 0, monotonic(), self._machine.read())
        if not self._gpus.gap and self._gpu_pace.is_due:
            with self._gpu_pace.measuring():
                self._sample_gpus()

    def find_copies(self) -> list[int]:
        """The snapshot copies. They are orphans, which the process `adopter` inherits."""
        family = ProcessTree()
        return [pid for pid in family.below([self._adopter]) if is_copy(family.stats[pid])]

    def close(self) -> None:
        for watched in self.watched.values():
            watched.journal.close()
        self._journal.close()
        self._gpus.close()

    def _open(
        self, role: str, rank: int | None = None, pid: int | None = None, **header: object
    ) -> Journal:
        path = new_path(self._folder, role, rank, pid)
        fields = {"node": self._node, "role": role, "rank": rank, "pid": pid, "time": monotonic()}
        return Journal(path, **fields, **header)

    def _find_processes(self, ranks: Mapping[int, int]) -> None:
        family = ProcessTree()
        roots = [*ranks, *self.watched]
        if self._command is not None:
            roots += filter(is_python, family.below([self._command]))
        for pid in family.below(roots):
            stat = family.stats[pid]
            if pid not in self.watched and not is_copy(stat) and pid != os.getpid():
                self._watch(pid, stat, ranks.get(pid))

    def _watch(self, pid: int, stat: procfs.Stat, number: int | None) -> None:
        parent = self.watched.get(stat.parent)
        owner = stat.parent if parent else None
        place = given_place(pid, owner)
        is_worker = number is None and parent is not None and not place
        if number is None:
            number = place["rank"] if place else parent.rank if parent else 0
        self._workers_seen += is_worker
        has_credit = is_worker and self._workers_seen <= WORKERS_WITH_CREDIT
        role = "worker" if is_worker else "rank"
        journal = self._open(role, number, pid, name=stat.name, owner=owner, place=place)
        self.watched[pid] = SampledProcess(
            number, stat, journal, WORKER_CREDIT_SECONDS * has_credit
        )
        self.watched[pid].is_rank = bool(place)

    def _sample_process(self, pid: int, is_rank: bool) -> bool:
        watched, now, stat = self.watched[pid], monotonic(), procfs.stat(pid)
        watched.is_rank |= is_rank
        if not (stat and stat.rss):
            if not procfs.is_running(pid):
                self._record_end(self.watched.pop(pid), stat)
            return False
        watched.stat, watched.last_alive, watched.peak = stat, now, max(watched.peak, stat.rss)
        if watched.pace.is_due:
            with watched.pace.measuring():
                values = procfs.status(pid)
                if values:
                    watched.journal.sample(TIMER, 0, now, {**values, **procfs.sharing(pid)})
        return True

    def _sample_gpus(self) -> None:
        now = monotonic()
        reading = self._gpus.read(self.watched)
        self._journal.sample(TIMER, 0, now, reading.machine)
        for pid, values in reading.by_pid.items():
            self.watched[pid].journal.sample(TIMER, 0, now, values)

    def _record_end(self, watched: SampledProcess, zombie: procfs.Stat | None) -> None:
        # Its parent may be stuck, and never ask how it ended.
        status = zombie.wait_status if zombie else 0
        watched.journal.event(
            "gone",
            last_alive=watched.last_alive,
            time=monotonic(),
            rss=watched.stat.rss,
            peak=watched.peak,
            code=os.waitstatus_to_exitcode(status) if status and status & 0x7F != 0x7F else None,
        )
        watched.journal.close()
        if not watched.is_rank:
            self._ended.append(watched.journal.path)
        while len(self._ended) > ENDED_WORKERS_KEPT * self._most_ranks:
            Path(self._ended.popleft()).unlink(missing_ok=True)
