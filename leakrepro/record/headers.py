"""The first line of a journal, one type for each writer. The rules are those of `events`."""

from __future__ import annotations

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field


class JournalHeader(Struct, frozen=True, kw_only=True):
    """What every header says."""

    format: int
    # The supervisor's random id; "ID@MACHINE" in a process that a launcher started elsewhere.
    node: str = ""
    time: float = 0.0

    @property
    def supervisor(self) -> str:
        return self.node.partition("@")[0]


class SystemFacts(Struct, frozen=True):
    os: str | None = None
    kernel: str | None = None
    libc: str | None = None
    driver: str | None = None
    huge_pages: str | None = None


class RecordedLaunch(Struct, frozen=True):
    """The command and its environment, for running it again. Empty in the oldest folders."""

    # Of `run`. `source` is the file that holds the script or the module.
    script: str | None = None
    module: str | None = None
    source: str | None = None
    args: list[str] = []
    args_masked: bool = False
    # Of `watch`.
    command: list[str] = []
    # The interpreter, where it is known. `cuda` gives the version that each framework is built for.
    python: str | None = None
    python_version: str | None = None
    search_path: list[str] = []
    packages: dict[str, str] = {}
    cuda: dict[str, str] | None = None
    # The machine. `identity` has the names of the home folder, the host and the user.
    environment: dict[str, str] = {}
    system: SystemFacts = SystemFacts()
    identity: dict[str, str] = {}


class NodeHeader(JournalHeader, frozen=True, kw_only=True):
    """A supervisor's: what was run, and with which options."""

    # "run", "watch" or "attach". None in the oldest folders, and for `assert_no_leak`.
    mode: str | None = None
    date: str = ""
    cwd: str
    target: str
    framework: str | None
    uses_launcher: bool
    nproc: int | None
    nnodes: int = 1
    node_rank: int | None = None
    may_resize: bool = False
    # Whether the script failed without a launcher, and was started again under one.
    second_start: bool = False
    threshold: int | float
    steps: int | None
    step_at: str | None
    inspect: bool
    # The variables that leakrepro set for the job.
    variables: dict[str, str]
    launch: RecordedLaunch = field(default_factory=RecordedLaunch)

    @property
    def is_watched(self) -> bool:
        """Whether the user started the job, as against `leakrepro run`."""
        return self.mode not in (None, "run")


class LauncherPlace(Struct, frozen=True):
    """A process's place in its job, as its launcher's variables gave it."""

    rank: int
    world: int | None = None
    local_rank: int | None = None
    local_world: int | None = None
    restart: int = 0


class ProcessHeader(JournalHeader, frozen=True, kw_only=True):
    """Of one process, as the probe or the sampler saw it start. `roles` settles what it is."""

    # "rank", "worker" or "launcher".
    role: str
    rank: int | None = None
    pid: int = 0
    # The id of the rank that started it. UNSET where the writer was certain of the role.
    owner: int | UnsetType | None = UNSET
    place: LauncherPlace | None = None
    # From the sampler.
    name: str | None = None
    # From the probe. `heap_gap` says why malloc's heap is not measured, if it is not.
    forked: bool = False
    executable: str | None = None
    python: str | None = None
    heap_gap: str | None = None
    python_heap_is_exact: bool = True


class MachineHeader(JournalHeader, frozen=True, kw_only=True):
    """Of the sampler's journal of the whole machine."""

    role: Literal["machine"]
    # Each GPU's name by its UUID; or why there are no figures.
    gpus: dict[str, str] = {}
    gpu_gap: str | None = None


class SnapshotHeader(JournalHeader, frozen=True, kw_only=True):
    """A snapshot's. One that a minimization's trial takes has only `step` and `gc_enabled`."""

    # The file name of the journal of the process that it shows.
    journal: str = ""
    clock: int | None = None
    step: int
    # For how many steps before it allocations were traced.
    traced_steps: int = 0
    # Whether it lists the largest groups of objects, in place of those that changed.
    lists_largest: bool = field(default=False, name="census")
    gc_enabled: bool
    # How many threads of each name were started by native code.
    native_threads: dict[str, int] = {}
