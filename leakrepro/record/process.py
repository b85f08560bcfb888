"""A process of the job, put together from the probe's journal of it and the sampler's."""

from __future__ import annotations

from dataclasses import dataclass, field

from leakrepro.record.events import ClockDefined, Counting, Gone
from leakrepro.record.headers import ProcessHeader
from leakrepro.record.journal_reader import E, JournalReader, ProcessJournal, SnapshotJournal


@dataclass(eq=False)
class Process:
    """A process as the probe saw it from inside and the sampler from outside; one may be absent."""

    rank: int
    pid: int
    inside: ProcessJournal | None = None
    outside: ProcessJournal | None = None
    snapshots: list[SnapshotJournal] = field(default_factory=list)

    @property
    def journals(self) -> list[ProcessJournal]:
        return [journal for journal in (self.inside, self.outside) if journal]

    @property
    def header(self) -> ProcessHeader:
        return self.journals[0].header

    @property
    def born(self) -> float:
        return min(journal.header.time for journal in self.journals)

    @property
    def last_seen(self) -> float:
        return max(journal.latest("time") or journal.header.time for journal in self.journals)

    def last(self, kind: type[E]) -> E | None:
        return next(filter(None, (journal.last(kind) for journal in self.journals)), None)


@dataclass(frozen=True)
class CountedClock:
    """A clock whose steps count. A provisional one may only be a set-up loop."""

    id: int
    source: str
    where: str | None
    provisional: bool


def counted_clock(journal: JournalReader) -> CountedClock | None:
    """The clock whose steps the probe was counting last."""
    counting = journal.last(Counting)
    for clock in reversed(journal.events(ClockDefined)):
        if counting and clock.id == counting.clock:
            return CountedClock(clock.id, clock.source, clock.where, counting.provisional)
    return None


def is_training(journal: JournalReader) -> bool:
    clock = counted_clock(journal)
    return clock is not None and clock.source in ("optimizer", "call", "line")


def pair(inside: list[ProcessJournal], outside: list[ProcessJournal]) -> list[Process]:
    """Matches the probe's journals with the sampler's. Gives a node's processes, oldest first."""
    processes: list[Process] = []
    # A process id can come round again, so the pairing goes by order of birth.
    newest: dict[int, Process] = {}
    probed = set(inside)
    for journal in sorted(inside + outside, key=lambda one: one.header.time):
        header = journal.header
        if header.rank is None:
            continue
        process = newest.get(header.pid)
        # A second journal from inside a living process comes from the program that it exec'd.
        is_new = process is not None and journal not in probed and process.outside is not None
        if process is None or is_new or _had_gone(process, header.time):
            process = newest[header.pid] = Process(header.rank, header.pid)
            processes.append(process)
        if journal in probed:
            process.inside = journal
        else:
            process.outside = journal
    return processes


def _had_gone(process: Process, time: float) -> bool:
    gone = process.last(Gone)
    # The sampler may have seen its last just before the probe's first line.
    return gone is not None and gone.last_alive + 1 < time
