"""A run folder, read: its journals, paired up by process."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.probe.settings import PROBE_FOLDER, SNAPSHOT_FOLDER
from leakrepro.record.folder import NODE_FOLDER, SAMPLER_FOLDER
from leakrepro.record.track import Event, Track


@dataclass
class Process:
    """A process as the probe saw it from inside and the sampler from outside; one may be absent."""

    rank: int
    pid: int
    inside: Track | None = None
    outside: Track | None = None
    snapshots: list[Track] = field(default_factory=list)

    @property
    def tracks(self) -> list[Track]:
        return [track for track in (self.inside, self.outside) if track]

    @property
    def born(self) -> float:
        return float(min(track.header["time"] for track in self.tracks))

    @property
    def last_seen(self) -> float:
        return max(track.latest("time") or track.header["time"] for track in self.tracks)


@dataclass
class Rank:
    number: int
    track: Track
    main: Process
    workers: list[Process] = field(default_factory=list)

    @property
    def stepping_track(self) -> Track:
        """The rank's own, unless it leaves the training to processes that it spawned."""
        tracks = [self.track, *(worker.inside for worker in self.workers if worker.inside)]
        return next(filter(is_training, tracks), self.track)


@dataclass
class Run:
    folder: Path
    node: Track
    machine: Track | None
    ranks: list[Rank]
    exits: list[Event]
    tracks: list[Track]


def counted_clock(track: Track) -> Event | None:
    """The clock whose steps the probe was counting last."""
    counting = track.last("counting")
    clocks = {clock["id"]: clock for clock in track.events("clock")}
    if counting is None or counting["clock"] not in clocks:
        return None
    return {**clocks[counting["clock"]], "provisional": counting["provisional"]}


def is_training(track: Track) -> bool:
    clock = counted_clock(track)
    return clock is not None and clock["source"] in ("optimizer", "call", "line")


def read_run(folder: Path) -> Run:
    nodes, inside, outside = (
        _read_tracks(folder / name) for name in (NODE_FOLDER, PROBE_FOLDER, SAMPLER_FOLDER)
    )
    if not nodes:
        raise UsageError(f"{folder} holds no run; give the folder that `leakrepro run` named")

    # The sampler may have seen a process's copy before the copy could rename itself.
    copies = {event["pid"] for track in inside for event in track.events("snapshot")}
    processes = [one for one in _pair(inside, outside) if one.inside or one.pid not in copies]
    snapshots = _read_tracks(folder / SNAPSHOT_FOLDER)
    by_journal = {one.inside.path.name: one for one in processes if one.inside}
    for snapshot in snapshots:
        if snapshot.header["journal"] in by_journal:
            by_journal[snapshot.header["journal"]].snapshots.append(snapshot)
    ranks: dict[int, Rank] = {}
    for process in processes:
        if process.inside and process.inside.header["role"] == "rank":
            ranks[process.rank] = Rank(process.rank, process.inside, process)
    for process in processes:
        rank = ranks.get(process.rank)
        if rank and process.pid != rank.main.pid:
            rank.workers.append(process)
    return Run(
        folder=folder,
        node=nodes[0],
        machine=next((track for track in outside if track.header["role"] == "machine"), None),
        ranks=[ranks[number] for number in sorted(ranks)],
        exits=[event for track in inside for event in track.events("exit")],
        tracks=nodes + inside + outside + snapshots,
    )


def _read_tracks(folder: Path) -> list[Track]:
    tracks = (Track(path) for path in folder.glob("*.jsonl"))
    return sorted((track for track in tracks if track.header), key=lambda t: t.header["time"])


def _pair(inside: list[Track], outside: list[Track]) -> list[Process]:
    processes = []
    # A process id can come round again, so the pairing goes by order of birth.
    newest: dict[tuple[str, int], Process] = {}
    probed = {id(track) for track in inside}
    for track in sorted(inside + outside, key=lambda t: t.header["time"]):
        header = track.header
        if header.get("rank") is None:
            continue
        side = "inside" if id(track) in probed else "outside"
        process = newest.get((header["node"], header["pid"]))
        if process is None or getattr(process, side) is not None:
            process = newest[header["node"], header["pid"]] = Process(header["rank"], header["pid"])
            processes.append(process)
        setattr(process, side, track)
    return processes
