"""A process of the job, put together from the journals that speak of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from leakrepro.record.journal_reader import Event, JournalReader


@dataclass(eq=False)
class Process:
    """A process as the probe saw it from inside and the sampler from outside; one may be absent."""

    rank: int
    pid: int
    inside: JournalReader | None = None
    outside: JournalReader | None = None
    snapshots: list[JournalReader] = field(default_factory=list)

    @property
    def tracks(self) -> list[JournalReader]:
        return [track for track in (self.inside, self.outside) if track]

    @property
    def header(self) -> Event:
        return self.tracks[0].header

    @property
    def born(self) -> float:
        return float(min(track.header["time"] for track in self.tracks))

    @property
    def last_seen(self) -> float:
        return max(track.latest("time") or track.header["time"] for track in self.tracks)

    def last(self, kind: str) -> Event | None:
        return next(filter(None, (track.last(kind) for track in self.tracks)), None)


def counted_clock(track: JournalReader) -> Event | None:
    """The clock whose steps the probe was counting last."""
    counting = track.last("counting")
    clocks = {clock["id"]: clock for clock in track.events("clock")}
    if counting is None or counting["clock"] not in clocks:
        return None
    return {**clocks[counting["clock"]], "provisional": counting["provisional"]}


def is_training(track: JournalReader) -> bool:
    clock = counted_clock(track)
    return clock is not None and clock["source"] in ("optimizer", "call", "line")


def pair(inside: list[JournalReader], outside: list[JournalReader]) -> list[Process]:
    """The processes of one node, in order of birth."""
    processes: list[Process] = []
    # A process id can come round again, so the pairing goes by order of birth.
    newest: dict[int, Process] = {}
    probed = {id(track) for track in inside}
    for track in sorted(inside + outside, key=lambda t: t.header["time"]):
        header = track.header
        if header.get("rank") is None:
            continue
        side = "inside" if id(track) in probed else "outside"
        process = newest.get(header["pid"])
        # A second journal from inside a living process comes from the program that it exec'd.
        is_new = process is not None and side == "outside" and process.outside is not None
        if process is None or is_new or _had_gone(process, header["time"]):
            process = newest[header["pid"]] = Process(header["rank"], header["pid"])
            processes.append(process)
        setattr(process, side, track)
    return processes


def _had_gone(process: Process, time: float) -> bool:
    gone = process.last("gone")
    # The sampler may have seen its last just before the probe's first line.
    return gone is not None and bool(gone["last_alive"] + 1 < time)
