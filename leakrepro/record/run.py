"""The folders of a run, read: its nodes, and their journals paired up by process."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from leakrepro.errors import UsageError
from leakrepro.probe.settings import PROBE_FOLDER, SNAPSHOT_FOLDER
from leakrepro.record.events import Exit, FrameworkImported, RendezvousSupplied
from leakrepro.record.folder import NODE_FOLDER, SAMPLER_FOLDER
from leakrepro.record.headers import LauncherPlace, MachineHeader
from leakrepro.record.journal_reader import (
    E,
    JournalReader,
    MachineJournal,
    NodeJournal,
    ProcessJournal,
    SampleCache,
    SnapshotJournal,
    read_header,
    supervisor_of,
)
from leakrepro.record.process import Process, is_training, pair
from leakrepro.record.roles import settle_roles
from leakrepro.units import name_ranks

J = TypeVar("J", bound=JournalReader)


@dataclass(eq=False)
class Node:
    """One machine's share of the job. Times and process ids mean something only within it."""

    folder: Path
    # The supervisor's. A launcher may start ranks on other machines, which then share it.
    journal: NodeJournal
    is_supervised: bool
    machine: MachineJournal | None
    # The exit statuses that parents learned.
    exits: list[Exit]
    # The processes that are neither ranks nor their workers.
    others: list[Process] = field(default_factory=list)

    def last(self, kind: type[E]) -> E | None:
        return self.journal.last(kind) if self.is_supervised else None


@dataclass(eq=False)
class Rank:
    """A rank's main process and its workers."""

    number: int
    # The probe's journal of the main process, or else the sampler's.
    journal: ProcessJournal
    main: Process
    workers: list[Process]
    node: Node
    # The processes that had this number before, oldest first.
    earlier: list[Rank] = field(default_factory=list)

    @property
    def stepping_journal(self) -> ProcessJournal:
        """The journal that counts its steps: its own, unless a process that it spawned trains."""
        journals = [self.journal, *(worker.inside for worker in self.workers if worker.inside)]
        return next(filter(is_training, journals), self.journal)

    @property
    def place(self) -> LauncherPlace:
        """What its launcher's variables said."""
        return self.main.header.place or LauncherPlace(self.number)


@dataclass
class Run:
    folder: Path
    nodes: list[Node]
    ranks: list[Rank]
    journals: list[JournalReader]

    @property
    def node(self) -> NodeJournal:
        """The first supervisor's journal, whose header says what was run."""
        return self.nodes[0].journal

    @property
    def machine(self) -> MachineJournal | None:
        return self.nodes[0].machine

    @property
    def needs_launcher(self) -> bool:
        """Whether it had one, or asked for the variables that one sets."""
        asked = any(journal.events(RendezvousSupplied) for journal in self.journals)
        return asked or self.node.header.uses_launcher

    @property
    def frameworks(self) -> set[str]:
        """The one that it was started for, and those that its processes imported."""
        seen = {
            event.name for journal in self.journals for event in journal.events(FrameworkImported)
        }
        return seen.union(filter(None, [self.node.header.framework]))


def read_run(folder: Path, *more: Path, only_node: str | None = None) -> Run:
    """Reads a run's folder, and `more` that other nodes of the same job wrote."""
    folders = (folder, *more)
    cache = SampleCache()
    for one in folders:
        if not _read_journals(NodeJournal, _find_journals([one], NODE_FOLDER, None), None):
            raise UsageError(f"{one} holds no run; give the folder that `leakrepro run` named")
    of_nodes, of_probes, of_samplers, of_snapshots = (
        _find_journals(folders, name, only_node)
        for name in (NODE_FOLDER, PROBE_FOLDER, SAMPLER_FOLDER, SNAPSHOT_FOLDER)
    )
    supervisors = _read_journals(NodeJournal, of_nodes, cache)
    inside = _read_journals(ProcessJournal, of_probes, cache)
    machines = _read_journals(MachineJournal, filter(_is_of_machine, of_samplers), cache)
    taken = {machine.path for machine in machines}
    outside = _read_journals(ProcessJournal, (p for p in of_samplers if p not in taken), cache)
    snapshots = _read_journals(SnapshotJournal, of_snapshots, cache)

    probed, sampled, machine_of = _by_node(inside), _by_node(outside), _by_node(machines)
    nodes, lives = [], []
    for supervisor in supervisors:
        own = supervisor.header.node
        for name in (own, *sorted(other for other in probed if other.startswith(f"{own}@"))):
            machine = next(iter(machine_of[name]), None)
            node, ranks = _read_node(supervisor, name == own, machine, probed[name], sampled[name])
            nodes.append(node)
            lives += ranks
    _attach_snapshots(snapshots, lives)
    first_rank = {life.node: life.number for life in sorted(lives, key=lambda r: -r.number)}
    nodes.sort(key=lambda node: (not node.is_supervised, first_rank.get(node, float("inf"))))
    journals = [*supervisors, *inside, *machines, *outside, *snapshots]
    return Run(folder, nodes, _latest_lives(lives), journals)


def _find_journals(folders: Iterable[Path], subfolder: str, node: str | None) -> list[Path]:
    # By name, so that a node which was also copied into another's folder counts once.
    paths = {path.name: path for one in folders for path in (one / subfolder).glob("*.jsonl")}
    found = []
    for path in paths.values():
        with contextlib.suppress(FileNotFoundError):  # pruned, if the job is still running
            if node is None or supervisor_of(path) == node:
                found.append(path)
    return found


def _is_of_machine(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return read_header(path, MachineHeader) is not None
    return False


def _read_journals(reader: type[J], paths: Iterable[Path], cache: SampleCache | None) -> list[J]:
    """Oldest first, and without those that have no header yet."""
    journals = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            journals.append(reader(path, cache=cache))
    return sorted((one for one in journals if one.has_header), key=lambda one: one.header.time)


def _by_node(journals: list[J]) -> defaultdict[str, list[J]]:
    groups = defaultdict(list)
    for journal in journals:
        groups[journal.header.node].append(journal)
    return groups


def _read_node(
    journal: NodeJournal,
    is_supervised: bool,
    machine: MachineJournal | None,
    inside: list[ProcessJournal],
    outside: list[ProcessJournal],
) -> tuple[Node, list[Rank]]:
    processes = pair(inside, outside)
    roles = settle_roles(processes)
    placed = {one for main, workers in roles.ranks.items() for one in (main, *workers)}
    node = Node(
        folder=journal.path.parent.parent,
        journal=journal,
        is_supervised=is_supervised,
        machine=machine,
        exits=[event for one in inside for event in one.events(Exit)],
        others=[one for one in processes if one not in placed],
    )
    return node, [Rank(m.rank, m.journals[0], m, team, node) for m, team in roles.ranks.items()]


def _attach_snapshots(snapshots: list[SnapshotJournal], lives: list[Rank]) -> None:
    processes = (one for life in lives for one in (life.main, *life.workers))
    by_journal = {one.inside.path.name: one for one in processes if one.inside}
    for snapshot in snapshots:
        if snapshot.header.journal in by_journal:
            by_journal[snapshot.header.journal].snapshots.append(snapshot)


def _latest_lives(lives: list[Rank]) -> list[Rank]:
    by_number: dict[int, list[Rank]] = {}
    for life in sorted(lives, key=lambda life: (life.number, life.place.restart)):
        by_number.setdefault(life.number, []).append(life)
    # After a restart, a rank may have moved to another node.
    is_elastic = any(life.place.restart for life in lives)
    for *earlier, latest in by_number.values():
        latest.earlier = earlier
        for life in () if is_elastic else earlier:
            _check_same_job(life, latest)
    return [same[-1] for same in by_number.values()]


def _check_same_job(one: Rank, other: Rank) -> None:
    """Refuses two folders with the same rank, unless a new node resized an elastic job."""
    is_resized = one.place.world != other.place.world
    may_resize = one.node.journal.header.may_resize
    if one.node.folder != other.node.folder and not (is_resized and may_resize):
        raise UsageError(
            f"{one.node.folder} and {other.node.folder} both hold {name_ranks([one.number])}, so "
            "they are different runs; give the folders of one job's nodes, or compare the runs"
        )
