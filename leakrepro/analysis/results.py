"""What a run found, as plain data. The field names are those of report.json (docs/formats.md)."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from leakrepro.probe.resources import Resource as Resource

SCHEMA = 1

Verdict = Literal["leak", "clean", "inconclusive"]
ProcessKind = Literal["main", "worker"]


@dataclass(frozen=True)
class LastMemory:
    """A dead process's RSS, and what it was before the spike or the slow growth."""

    rss: float
    before: float
    growth: Literal["spike", "slow", "level"]


@dataclass(frozen=True)
class Stack:
    """Where a process's main thread stood in a hang."""

    rank: int
    process: ProcessKind
    pid: int
    site: str | None
    waits_in: str | None
    text: str


@dataclass(frozen=True)
class Failure:
    kind: str
    rank: int | None
    process: ProcessKind | None
    message: str
    traceback: str | None = None
    pid: int | None = None
    step: int | None = None
    # What ran out, for the kind "out-of-memory".
    resource: Resource | None = None
    memory: LastMemory | None = None
    oom_confirmed: bool | None = None
    evidence: list[str] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)


@dataclass(frozen=True)
class Stair:
    size: float
    period: float


@dataclass(frozen=True)
class Exhaustion:
    """When the resource runs out, if every leak that draws on it keeps its rate."""

    limit: float
    step: int | None
    seconds_left: float


@dataclass(frozen=True)
class Origin:
    """The user's line that made a suspect, and the library line behind it."""

    site: str
    text: str
    library: str | None


@dataclass(frozen=True)
class Suspect:
    type: str
    path: str | None
    per_step: float | None
    sites: list[str]
    count_per_step: float | None
    share: float
    detail: str | None
    origin: Origin | None
    mechanism: str
    mend: str
    # The path again, as (step, class) pairs.
    chain: list[tuple[str, str]]
    # For a descriptor or thread of native code: the class at the end of the path, which owns it.
    owner: str | None = None
    # For copy-on-access: how many objects the workers inherited.
    inherited: float | None = None
    # Chains that reach the same objects, or the objects that hold them, by another way.
    other_chains: list[list[tuple[str, str]]] = field(default_factory=list)
    # The statement that puts it into its holder, as "file.py:LINE", and that statement's text.
    kept_at: str | None = None
    kept_by: str | None = None
    # The installed package that holds or made it, with its version, where that is known.
    package: str | None = None


@dataclass(frozen=True)
class TypeGrowth:
    """What the objects of one type gained themselves, without what they refer to."""

    type: str
    count_per_step: float
    per_step: float


@dataclass(frozen=True)
class Finding:
    rank: int
    process: ProcessKind
    resource: Resource
    kind: str
    per_step: float | None
    per_second: float
    interval: tuple[float, float]
    fingerprint: str
    signal: str
    device: str | None = None
    stair: Stair | None = None
    runs_out: Exhaustion | None = None
    suspects: list[Suspect] = field(default_factory=list)
    explained: float | None = None
    unexplained: float | None = None
    by_type: list[TypeGrowth] = field(default_factory=list)
    # Whether it grows after the last step, and so has no rate per step.
    after_steps: bool = False


@dataclass(frozen=True)
class Account:
    """The whole job's growth in one resource after its warm-up, and the parts that add up to it."""

    resource: Resource
    growth: float
    retained: float
    # It has stopped, or a limit will stop it.
    bounded: float
    given_back: float
    # Negative where free or untouched space was handed out, which takes no new pages.
    slack: float
    own: float
    unexplained: float
    # The most that could be retained or unexplained in a run that is called clean.
    floor: float

    @property
    def parts(self) -> dict[str, float]:
        names = ("retained", "bounded", "given_back", "slack", "own", "unexplained")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Note:
    kind: str
    reason: str
    rank: int | None = None
    process: ProcessKind | None = None
    resource: Resource | None = None


@dataclass(frozen=True)
class SeriesSummary:
    """Slopes are per step, or per second for a rank without steps."""

    process: ProcessKind
    resource: Resource
    device: str | None
    shape: str
    slope: float
    interval: tuple[float, float]
    smallest_visible: float
    warm_up_ends: float
    curve: list[float]
    # For the heap: the smallest leak that would have shown in memory that bypasses malloc.
    smallest_outside_malloc: float | None = None


@dataclass(frozen=True)
class RankSummary:
    rank: int
    steps: int | None
    counted: str | None
    step_seconds: float | None
    workers: int
    peak_rss: float | None
    gpu_peak: float | None
    series: list[SeriesSummary]
    # A peak's step is 0 if it came before the first step was counted, and None without steps.
    peak_step: int | None = None
    steady_rss: float | None = None
    # Of the largest single worker.
    worker_peak_rss: float | None = None
    gpu_peak_step: int | None = None
    gpu_steady: float | None = None


@dataclass(frozen=True)
class GpuCoverage:
    measured: bool
    detail: str


@dataclass(frozen=True)
class OwnPeak:
    """leakrepro's own memory on a node while the job ran: the sum, and its two parts."""

    bytes: float
    supervisor: float
    inspection: float


@dataclass(frozen=True)
class Report:
    schema: int
    verdict: Verdict
    failure: Failure | None
    findings: list[Finding]
    notes: list[Note]
    advice: list[str]
    ranks: list[RankSummary]
    gpu: GpuCoverage
    target: str
    framework: str
    threshold: float
    stopped_by: str | None
    folder: str
    missing_ranks: list[int] = field(default_factory=list)
    missing_nodes: list[int] = field(default_factory=list)
    own_peak: OwnPeak | None = None
    accounts: list[Account] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 3 if self.failure else {"clean": 0, "leak": 1, "inconclusive": 4}[self.verdict]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, allow_nan=False)
