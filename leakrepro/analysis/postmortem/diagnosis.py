"""What is known of a job's failure, before it is put into words."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import LastMemory, ProcessKind, Resource, Stack


@dataclass(frozen=True)
class Diagnosis:
    """The report's `Failure`, with remarks in place of its sentences."""

    kind: str
    rank: int | None
    process: ProcessKind | None
    message: Remark
    traceback: str | None = None
    pid: int | None = None
    step: int | None = None
    resource: Resource | None = None
    memory: LastMemory | None = None
    oom_confirmed: bool | None = None
    evidence: list[Remark] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)

    def with_evidence(self, remark: Remark) -> Diagnosis:
        return replace(self, evidence=[*self.evidence, remark])
