"""Finds each rank's descendants, and writes what /proc and NVML say of them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from time import monotonic

import psutil

from leakrepro.probe import procfs
from leakrepro.probe.journal import TIMER, Journal, new_path
from leakrepro.probe.limits import Machine
from leakrepro.probe.settings import COPY_NAME
from leakrepro.record.folder import SAMPLER_FOLDER
from leakrepro.sampler.nvml import Gpus
from leakrepro.sampler.pace import Pace

# Copy-on-access shows only in a worker's page counts, so a young worker's are read more often.
WORKER_CREDIT_SECONDS = 0.3
WORKERS_WITH_CREDIT = 32


class _Watched:
    def __init__(self, process: psutil.Process, journal: Journal, credit: float) -> None:
        self.process = process
        self.journal = journal
        self.pace = Pace(credit)
        self.last_alive = monotonic()


class Sampler:
    def __init__(self, folder: Path, node: str, root_pid: int) -> None:
        self._folder = str(folder / SAMPLER_FOLDER)
        self._node = node
        self._root = psutil.Process(root_pid)
        self._machine = Machine()
        self._gpus = Gpus()
        self._journal = self._open("machine", gpus=self._gpus.names, gpu_gap=self._gpus.gap)
        self._watched: dict[int, _Watched] = {}
        self._workers_seen = 0
        self._search = Pace(0.2)
        self._machine_pace = Pace(0.0)
        self._gpu_pace = Pace(0.2)

    def sample(self, ranks: Mapping[int, int]) -> None:
        """Take whatever is due. `ranks` gives each rank's number by its process id."""
        if self._search.is_due:
            with self._search.measuring():
                self._find_processes(ranks)
        for pid in list(self._watched):
            self._sample_process(pid)
        if self._machine_pace.is_due:
            with self._machine_pace.measuring():
                self._journal.sample(TIMER, 0, monotonic(), self._machine.read())
        if not self._gpus.gap and self._gpu_pace.is_due:
            with self._gpu_pace.measuring():
                self._sample_gpus()

    def close(self) -> None:
        for pid in list(self._watched):
            self._forget(pid)
        self._journal.close()
        self._gpus.close()

    def _open(
        self, role: str, rank: int | None = None, pid: int | None = None, **header: object
    ) -> Journal:
        path = new_path(self._folder, role, rank, pid)
        fields = {"node": self._node, "role": role, "rank": rank, "pid": pid, "time": monotonic()}
        return Journal(path, **fields, **header)

    def _find_processes(self, ranks: Mapping[int, int]) -> None:
        try:
            family = self._root.children(recursive=True)
        except psutil.Error:
            return
        for process in family:
            if process.pid in self._watched or not procfs.is_running(process.pid):
                continue
            with contextlib.suppress(psutil.Error):
                line = [process, *process.parents()]
                rank = next((ranks[one.pid] for one in line if one.pid in ranks), None)
                if rank is not None and process.name() != COPY_NAME:
                    self._watch(process, rank, is_rank=process.pid in ranks)

    def _watch(self, process: psutil.Process, rank: int, is_rank: bool) -> None:
        self._workers_seen += not is_rank
        has_credit = not is_rank and self._workers_seen <= WORKERS_WITH_CREDIT
        name = process.name()
        journal = self._open("rank" if is_rank else "worker", rank, process.pid, name=name)
        credit = WORKER_CREDIT_SECONDS if has_credit else 0.0
        self._watched[process.pid] = _Watched(process, journal, credit)

    def _sample_process(self, pid: int) -> None:
        watched = self._watched[pid]
        now = monotonic()
        if not procfs.is_running(pid):
            self._forget(pid)
            return
        watched.last_alive = now
        if watched.pace.is_due:
            with watched.pace.measuring():
                values = procfs.status(pid)
                if values:
                    watched.journal.sample(TIMER, 0, now, {**values, **procfs.sharing(pid)})

    def _sample_gpus(self) -> None:
        now = monotonic()
        reading = self._gpus.read(self._watched)
        self._journal.sample(TIMER, 0, now, reading.machine)
        for pid, values in reading.by_pid.items():
            self._watched[pid].journal.sample(TIMER, 0, now, values)

    def _forget(self, pid: int) -> None:
        watched = self._watched.pop(pid)
        watched.journal.event("gone", last_alive=watched.last_alive)
        watched.journal.close()
