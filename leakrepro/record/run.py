"""The folders of a run, read: its nodes, and their journals paired up by process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.probe.settings import PROBE_FOLDER, SNAPSHOT_FOLDER
from leakrepro.record.folder import NODE_FOLDER, SAMPLER_FOLDER
from leakrepro.record.journal_reader import Event, JournalReader, SampleCache, read_header
from leakrepro.record.process import Process, counted_clock, is_training, pair
from leakrepro.record.roles import settle_roles
from leakrepro.units import name_ranks

__all__ = ["Node", "Process", "Rank", "Run", "counted_clock", "is_training", "read_run"]


@dataclass(eq=False)
class Node:
    """One machine's share of the job. Times and process ids mean something only within it."""

    folder: Path
    # The supervisor's. A launcher may start ranks on other machines, which then share it.
    journal: JournalReader
    is_supervised: bool
    machine: JournalReader | None
    # The exit statuses that parents learned.
    exits: list[Event]
    # The processes that are neither ranks nor their workers.
    others: list[Process] = field(default_factory=list)

    def last(self, kind: str) -> Event | None:
        return self.journal.last(kind) if self.is_supervised else None


@dataclass(eq=False)
class Rank:
    number: int
    track: JournalReader
    main: Process
    workers: list[Process]
    node: Node
    # The processes that had this number before, oldest first.
    earlier: list[Rank] = field(default_factory=list)

    @property
    def stepping_track(self) -> JournalReader:
        """The rank's own, unless it leaves the training to processes that it spawned."""
        tracks = [self.track, *(worker.inside for worker in self.workers if worker.inside)]
        return next(filter(is_training, tracks), self.track)

    @property
    def place(self) -> Event:
        """What its launcher's variables said."""
        return self.main.header.get("place") or {}


@dataclass
class Run:
    folder: Path
    nodes: list[Node]
    ranks: list[Rank]
    tracks: list[JournalReader]

    @property
    def node(self) -> JournalReader:
        """The first supervisor's journal, whose header says what was run."""
        return self.nodes[0].journal

    @property
    def machine(self) -> JournalReader | None:
        return self.nodes[0].machine

    @property
    def needs_launcher(self) -> bool:
        """It had one, or it asked for the variables that one sets."""
        asked = any(track.events("rendezvous") for track in self.tracks)
        return asked or bool(self.node.header["uses_launcher"])

    @property
    def frameworks(self) -> set[str]:
        """The one that it was started for, and those that its processes imported."""
        seen = {event["name"] for track in self.tracks for event in track.events("framework")}
        return seen | {self.node.header["framework"]} - {None}


def read_run(folder: Path, *more: Path, only_node: str | None = None) -> Run:
    """Several folders are the nodes of one job. The run's own `folder` is the first."""
    folders = (folder, *more)
    desk = SampleCache()
    for path in folders:
        if not _read_tracks([path], NODE_FOLDER, None):
            raise UsageError(f"{path} holds no run; give the folder that `leakrepro run` named")
    journals, inside, outside, snapshots = (
        _read_tracks(folders, name, desk, only_node)
        for name in (NODE_FOLDER, PROBE_FOLDER, SAMPLER_FOLDER, SNAPSHOT_FOLDER)
    )
    sides = _by_node(inside), _by_node(outside)
    nodes, lives = [], []
    for journal in journals:
        name = journal.header["node"]
        guests = [guest for guest in sides[0] if guest.startswith(f"{name}@")]
        for one in (name, *sorted(guests)):
            own = (side.get(one, []) for side in sides)
            node, ranks = _read_node(journal, one == name, *own)
            nodes.append(node)
            lives += ranks
    _attach_snapshots(snapshots, lives)
    first_rank = {life.node: life.number for life in sorted(lives, key=lambda r: -r.number)}
    nodes.sort(key=lambda node: (not node.is_supervised, first_rank.get(node, float("inf"))))
    return Run(folder, nodes, _latest_lives(lives), journals + inside + outside + snapshots)


def _read_tracks(
    folders: Iterable[Path], subfolder: str, desk: SampleCache | None, node: str | None = None
) -> list[JournalReader]:
    # By name, so that a node which was also copied into another's folder counts once.
    paths = {path.name: path for one in folders for path in (one / subfolder).glob("*.jsonl")}
    tracks = []
    for path in paths.values():
        with contextlib.suppress(FileNotFoundError):  # pruned, if the job is still running
            if node is None or read_header(path).get("node", "").partition("@")[0] == node:
                tracks.append(JournalReader(path, desk=desk))
    return sorted((track for track in tracks if track.header), key=lambda t: t.header["time"])


def _by_node(tracks: list[JournalReader]) -> dict[str, list[JournalReader]]:
    groups: dict[str, list[JournalReader]] = {}
    for track in tracks:
        groups.setdefault(track.header["node"], []).append(track)
    return groups


def _read_node(
    journal: JournalReader,
    is_supervised: bool,
    inside: list[JournalReader],
    outside: list[JournalReader],
) -> tuple[Node, list[Rank]]:
    processes = pair(inside, outside)
    roles = settle_roles(processes)
    placed = {one for main, workers in roles.ranks.items() for one in (main, *workers)}
    node = Node(
        folder=journal.path.parent.parent,
        journal=journal,
        is_supervised=is_supervised,
        machine=next((track for track in outside if track.header["role"] == "machine"), None),
        exits=[event for track in inside for event in track.events("exit")],
        others=[one for one in processes if one not in placed],
    )
    return node, [Rank(m.rank, m.tracks[0], m, team, node) for m, team in roles.ranks.items()]


def _attach_snapshots(snapshots: list[JournalReader], lives: list[Rank]) -> None:
    processes = (one for life in lives for one in (life.main, *life.workers))
    by_journal = {one.inside.path.name: one for one in processes if one.inside}
    for snapshot in snapshots:
        if snapshot.header["journal"] in by_journal:
            by_journal[snapshot.header["journal"]].snapshots.append(snapshot)


def _latest_lives(lives: list[Rank]) -> list[Rank]:
    by_number: dict[int, list[Rank]] = {}
    for life in sorted(lives, key=lambda life: (life.number, life.place.get("restart") or 0)):
        by_number.setdefault(life.number, []).append(life)
    # After a restart, a rank may have moved to another node.
    is_elastic = any(life.place.get("restart") for life in lives)
    for *earlier, latest in by_number.values():
        latest.earlier = earlier
        for life in () if is_elastic else earlier:
            _check_same_job(life, latest)
    return [same[-1] for same in by_number.values()]


def _check_same_job(one: Rank, other: Rank) -> None:
    """A node that joins an elastic job changes its size, and counts as no restart."""
    is_resized = one.place.get("world") != other.place.get("world")
    may_resize = one.node.journal.header.get("may_resize")
    if one.node.folder != other.node.folder and not (is_resized and may_resize):
        raise UsageError(
            f"{one.node.folder} and {other.node.folder} both hold {name_ranks([one.number])}, so "
            "they are different runs; give the folders of one job's nodes, or compare the runs"
        )
