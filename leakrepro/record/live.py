"""Follows a node's ranks while the job runs, and keeps its folder from growing without end."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from time import monotonic, time
from typing import Any

from leakrepro.probe.counters import procfs
from leakrepro.probe.settings import PROBE_FOLDER, SCRATCH_FOLDER, SNAPSHOT_FOLDER
from leakrepro.record.events import End, Joined, SnapshotStarted
from leakrepro.record.folder import ENDED_WORKERS_KEPT
from leakrepro.record.headers import SnapshotHeader
from leakrepro.record.journal_reader import ProcessJournal, read_header, supervisor_of
from leakrepro.record.process import Process, counted_clock, is_training, pair
from leakrepro.record.roles import is_trainer, settle_roles

_LONGEST_GAP_SECONDS = 1.0
# For a process on another machine, whose clock may be off.
_SILENCE_OF_THE_DEAD_SECONDS = 1800.0


class LiveRanks:
    """What one node's journals say of its ranks so far. `refresh` reads on."""

    def __init__(self, folder: Path, node: str) -> None:
        # By rank: the journal that counts its steps.
        self.journals: dict[int, ProcessJournal] = {}
        # Each living rank's number, by its process id on this machine.
        self.pids: dict[int, int] = {}
        # The journals, without their samples, of every living rank and worker.
        self.living: list[ProcessJournal] = []
        self._folder = folder
        self._node = node
        self._own: dict[str, ProcessJournal] = {}
        self._foreign: set[str] = set()
        self._ended: dict[ProcessJournal, None] = {}
        self._born = self._due = monotonic()

    @property
    def tracks(self) -> dict[int, Any]:
        return self.journals

    def refresh(self) -> None:
        start = monotonic()
        if start >= self._due:
            self._list_journals()
            self._settle()
            by_age = min((start - self._born) / 200, _LONGEST_GAP_SECONDS)
            # Listing a folder that many nodes share can be slow.
            self._due = start + max(by_age, 10 * (monotonic() - start))
        _refresh(self.journals.values())

    def steps(self, rank: int) -> int:
        clock = counted_clock(self.journals[rank])
        return int(self.journals[rank].latest("step", clock.id) or 0) if clock else 0

    def may_be_setting_up(self) -> bool:
        clocks = map(counted_clock, self.journals.values())
        return any(clock and clock.provisional for clock in clocks)

    def copies(self) -> list[int]:
        """The process ids of the copies that have been started here to take snapshots."""
        self._list_journals()
        local = filter(self.is_local, self._own.values())
        return [event.pid for journal in local for event in journal.events(SnapshotStarted)]

    def is_local(self, journal: ProcessJournal) -> bool:
        return journal.header.node == self._node

    def _list_journals(self) -> None:
        names = {n for n in os.listdir(self._folder / PROBE_FOLDER) if n.endswith(".jsonl")}
        self._foreign &= names
        for name in names - self._foreign - self._own.keys():
            with contextlib.suppress(FileNotFoundError):
                path = self._folder / PROBE_FOLDER / name
                node = supervisor_of(path)
                if node == self._node:
                    self._own[name] = ProcessJournal(path, with_samples=False)
                elif node:
                    self._foreign.add(name)
        unended = [journal for journal in self._own.values() if journal not in self._ended]
        self._ended.update(dict.fromkeys(filter(self._has_ended, unended)))
        _refresh(unended)

    def _has_ended(self, journal: ProcessJournal) -> bool:
        if self.is_local(journal):
            return not procfs.is_running(journal.header.pid)
        if journal.header.role == "worker" and not journal.last(Joined):  # it writes no `End`
            return time() - journal.path.stat().st_mtime > _SILENCE_OF_THE_DEAD_SECONDS
        return journal.last(End) is not None

    def _settle(self) -> None:
        by_node: dict[str, list[ProcessJournal]] = {}
        for journal in self._own.values():
            by_node.setdefault(journal.header.node, []).append(journal)
        roles = [settle_roles(pair(journals, [])) for journals in by_node.values()]
        teams = {main: workers for one in roles for main, workers in one.ranks.items()}
        latest = {main.rank: main for main in sorted(teams, key=self._is_alive)}
        alive = [main for main in latest.values() if self._is_alive(main)]
        self.pids = {main.pid: main.rank for main in alive if self.is_local(main.journals[0])}
        members = (one for main in alive for one in (main, *teams[main]))
        self.living = [one.journals[0] for one in members if self._is_alive(one)]

        opened = {journal.path: journal for journal in self.journals.values()}
        self.journals = {}
        for number, main in sorted(latest.items()):
            journals = [one.journals[0] for one in (main, *teams[main])]
            path = next(filter(is_training, journals), journals[0]).path
            self.journals[number] = opened.get(path) or ProcessJournal(path)

        needed = [*filter(is_trainer, teams), *(main for one in roles for main in one.launchers)]
        kept = {main.journals[0] for main in (*needed, *latest.values())}
        unneeded = [t for t in self._ended if t not in kept and t.header.rank is not None]
        for journal in unneeded[: -ENDED_WORKERS_KEPT * max(len(latest), 1)]:
            self._delete(journal)

    def _is_alive(self, process: Process) -> bool:
        return process.journals[0] not in self._ended

    def _delete(self, journal: ProcessJournal) -> None:
        name = journal.path.name
        del self._own[name], self._ended[journal]
        paths = [journal.path]
        if journal.events(SnapshotStarted):
            paths += (self._folder / SCRATCH_FOLDER).glob(f"{name}.*")
            snapshots = (self._folder / SNAPSHOT_FOLDER).glob(f"{journal.header.pid}-*")
            headers = {path: read_header(path, SnapshotHeader) for path in snapshots}
            paths += [path for path, one in headers.items() if one and one.journal == name]
        for path in paths:
            path.unlink(missing_ok=True)


def _refresh(journals: Iterable[ProcessJournal]) -> None:
    for journal in journals:
        with contextlib.suppress(FileNotFoundError):
            journal.refresh()
