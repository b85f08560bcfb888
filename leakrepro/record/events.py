"""The events that a journal can hold, one type for each `kind`. See docs/formats.md.

Times are seconds on their node's monotonic clock, and sizes are bytes. A field has a default if
older folders, or some of its writers, leave it out. Words such as `Stop.reason` are plain strings,
so that a value which a later leakrepro adds does not make an event unreadable.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from leakrepro.probe.heap.path_rows import TOTALS


class JournalEvent(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """One line of a journal that is neither its header nor a sample."""


class Columns(JournalEvent, frozen=True, tag="columns"):
    """The names of the samples' columns, written again whenever one is added."""

    names: list[str]


# Written by the probe.


class ClockDefined(JournalEvent, frozen=True, tag="clock"):
    """Something whose repetitions may count as steps: an optimizer, a loop, a line or a call."""

    id: int
    source: str
    where: str | None = None


class Counting(JournalEvent, frozen=True, tag="counting"):
    """This clock's steps count from now on. A provisional one may only be a set-up loop."""

    clock: int
    provisional: bool
    # Of a loop. None in the oldest folders.
    calls_model: bool | None = None


class LoopsUnwatched(JournalEvent, frozen=True, tag="loops-unwatched"):
    """The probe stopped counting the iterations of loops."""

    time: float


class Beat(JournalEvent, frozen=True, tag="beat"):
    """A heartbeat: the steps and batches so far, or nothing in a process that counts neither."""

    progress: tuple[int, ...]


class FrameworkImported(JournalEvent, frozen=True, tag="framework"):
    name: str
    version: str


class DeviceUsed(JournalEvent, frozen=True, tag="device"):
    """The process began to use a GPU. `index` is the framework's, and `uuid` the driver's."""

    index: int
    total: int
    uuid: str | None = None
    name: str = ""


class Joined(JournalEvent, frozen=True, tag="joined"):
    """The process joined a process group."""

    rank: int
    world: int


class Spawned(JournalEvent, frozen=True, tag="spawned"):
    """The process was started by the framework's `spawn`."""

    index: int


class RendezvousSupplied(JournalEvent, frozen=True, tag="rendezvous"):
    """The process asked for a launcher's variables, and the probe gave it a lone rank's."""


# A file, a line number and the line's text.
SourceLine = tuple[str, int, str]


class ProfilerOn(JournalEvent, frozen=True, tag="profiler"):
    """The framework's profiler began to record. It is written again, with `end`, when it stops."""

    start: float
    # The user's frames that started it, innermost first.
    users: list[SourceLine]
    end: float | None = None


class HighWaterMark(JournalEvent, frozen=True, tag="peak"):
    """The kernel's record of the highest RSS rose, at a step that was not sampled."""

    time: float
    step: int
    rss: int


class Pause(JournalEvent, frozen=True, tag="pause"):
    """No samples were taken while allocations were traced."""

    start: float
    end: float


class SnapshotStarted(JournalEvent, frozen=True, kw_only=True, tag="snapshot"):
    """The process stood still for `seconds` to fork the copy `pid`, which takes a snapshot."""

    pid: int = 0
    step: int
    time: float
    seconds: float


class SnapshotSkipped(JournalEvent, frozen=True, tag="snapshot-skipped"):
    reason: str


class SnapshotLost(JournalEvent, frozen=True, tag="snapshot-lost"):
    """A copy ended before its snapshot was done. `cost` is the most memory that it took."""

    pid: int
    time: float
    cost: int = 0


class NoMemray(JournalEvent, frozen=True, tag="no-memray"):
    """Native allocations could not be traced."""

    reason: str


class ProbeFault(JournalEvent, frozen=True, tag="fault"):
    """A part of the probe failed, and the job went on."""

    message: str


class Teardown(JournalEvent, frozen=True, tag="teardown"):
    """The process began to destroy its process group, with no exception under way."""

    time: float
    step: int


class Raised(JournalEvent, frozen=True, tag="exception"):
    """An uncaught exception."""

    time: float
    step: int
    message: str
    traceback: str


class End(JournalEvent, frozen=True, tag="end"):
    """Python began to shut down. `peak` is the highest RSS."""

    time: float
    step: int
    peak: int | None = None


class Exit(JournalEvent, frozen=True, tag="exit"):
    """A child ended, as its parent saw it. In a supervisor's journal, the child is the command."""

    time: float
    # Negative for a signal. None if the supervisor is not the parent.
    code: int | None
    pid: int | None = None
    # Whether its parent had signalled it.
    asked: bool = False
    peak: int | None = None


# Written by the sampler.


class Gone(JournalEvent, frozen=True, tag="gone"):
    """The process ended between `last_alive` and `time`. `rss` is from the last poll."""

    last_alive: float
    time: float | None = None
    rss: int | None = None
    peak: int | None = None
    # Known only if it failed, and its parent had not collected the status yet.
    code: int | None = None


# Written by the supervisor.


class Stop(JournalEvent, frozen=True, tag="stop"):
    """The job was stopped. The sizes and the largest process's id are given if memory was why."""

    time: float
    reason: str
    limit: int | float = 0
    used: int = 0
    largest: int = 0
    largest_used: int = 0


# A file, a line number, a function and the line's text.
StackFrame = tuple[str, int, str, str]


class StackDump(Struct, frozen=True):
    """The main thread of the process that writes `journal`, innermost frame last."""

    journal: str
    # "answered", "holds-gil", "stopped" or "silent".
    state: str
    frames: list[StackFrame]


class Hang(JournalEvent, frozen=True, tag="hang"):
    """No rank made progress for `seconds`. `count` is how often that has happened so far."""

    time: float
    seconds: float
    count: int
    stacks: list[StackDump]


class Resumed(JournalEvent, frozen=True, tag="resumed"):
    """The job went on after a hang."""

    time: float


class SupervisorMemory(JournalEvent, frozen=True, tag="own-memory"):
    """The highest RSS of leakrepro's own processes together."""

    rss: int


# A file, an offset in it, a length, and a checksum that shows whether the file was edited since.
SecretPlace = tuple[str, int, int, int]


class SecretPlaces(JournalEvent, frozen=True, tag="secrets"):
    """Where the values of the job's secrets occur. The values themselves are never stored."""

    places: list[SecretPlace]


# Written by the copy that takes a snapshot.

# The way to an object from a root: each step, such as ".cache" or "[*]", and the class it reaches.
Chain = tuple[tuple[str, str], ...]


class SiteTally(Struct, frozen=True):
    """What one line allocated during a tracing window and did not free."""

    # In bytes for blocks of memory, else a count.
    weight: int | float
    count: int
    # The user's frames as file, line and text, innermost first; and the library line below them.
    users: list[SourceLine]
    library: tuple[str, int | None] | None
    # For native memory: the weight that the blocks from early in the window would extend to.
    lasting: int | None = None
    # The installed package of the library line, with its version.
    package: str | None = None


class SnapshotRow(JournalEvent, frozen=True, tag="row"):
    """All the objects at the end of one chain, and what hangs below them."""

    chain: Chain
    # In the order of `TOTALS`. None where that snapshot had no such row.
    before: list[int | float] | None = None
    now: list[int | float] | None = None
    detail: str | None = None
    traits: list[str] = []
    # Whether the totals were extrapolated from a sample of a long container.
    estimated: bool = False
    # Of containers with a limit: their entries, the most allowed, and how many limits are guesses.
    # The oldest folders lack the third.
    bound: Annotated[list[int], Meta(min_length=2)] | None = None
    # Of garbage: the classes in its cycle.
    cycle: list[str] = []
    # The kinds of descriptor that the objects own.
    handles: list[str] = []
    # Where the objects were made, and where their blocks of data were.
    sites: list[SiteTally] = []
    block_sites: list[SiteTally] = []
    # The statement that stores the objects.
    kept_at: SourceLine | None = None
    # The installed package, with its version, whose global or native class holds them.
    package: str | None = None

    def total(self, name: str) -> float:
        """One of `TOTALS`, in this snapshot."""
        return _total(self.now, name)

    def change(self, name: str) -> float:
        """How much one of `TOTALS` rose since the snapshot before."""
        return _total(self.now, name) - _total(self.before, name)


def _total(totals: list[int | float] | None, name: str) -> float:
    """Zero for a resource that was added after the snapshot was taken."""
    index = TOTALS.index(name)
    return totals[index] if totals and index < len(totals) else 0


class SnapshotSummary(JournalEvent, frozen=True, tag="summary"):
    """Marks a snapshot as finished. Only the two optional events below follow it."""

    time: float
    # Of the snapshot that the rows' `before` comes from.
    earlier_step: int | None
    # Whether the walk stopped early.
    partial: bool
    # How many objects gc tracks, and how many the walk reached.
    tracked: int
    objects: int = 0
    # One of the depths in `probe.inspection.heap_survey`.
    depth: str | None = None
    left_out_libraries: bool = False
    # Descriptors that no object owns: how many of each kind, and where they were opened.
    unowned_descriptors: dict[str, int] = {}
    descriptor_sites: list[SiteTally] = []
    native_sites: list[SiteTally] = []
    # The copy's CPU time, and the most memory that it took.
    seconds: float = 0.0
    cost: int | None = None


class TypeSummary(JournalEvent, frozen=True, tag="types"):
    """For each resource, the rows of a pympler summary: a type, its objects, and what they hold."""

    rows: dict[str, list[tuple[str, int, int]]]


class OtherHolders(JournalEvent, frozen=True, tag="holders"):
    """Further chains that reach the objects at the end of `chain`."""

    chain: Chain
    others: list[Chain]


class PublicWay(JournalEvent, frozen=True, tag="public"):
    """A chain without private names to the object at the end of `chain`."""

    chain: Chain
    public: Chain


EVENT_TYPES = {str(one.__struct_config__.tag): one for one in JournalEvent.__subclasses__()}
