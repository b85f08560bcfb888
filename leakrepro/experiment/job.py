"""The description of a job, which is the only way to start one."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from leakrepro.analysis.ranks import read_ranks
from leakrepro.analysis.results import Report
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.launch.monitor import refusing_a_full_disk
from leakrepro.launch.options import Options, Surroundings, Target
from leakrepro.launch.plan import Plan, make_plan
from leakrepro.launch.supervisor import Observer, supervise
from leakrepro.record.folder import claim
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report
from leakrepro.report.write import write_reports


@dataclass(frozen=True)
class Job:
    """What runs, with which interpreter, ranks and limits, and in which folder and environment."""

    target: Target
    options: Options = field(default_factory=Options)
    surroundings: Surroundings = field(default_factory=Surroundings)

    @property
    def name(self) -> str:
        return self.target.module or Path(self.target.name).stem

    def with_options(self, **changes: Any) -> Job:
        return replace(self, options=replace(self.options, **changes))

    def with_variables(self, variables: Mapping[str, str]) -> Job:
        environment = {**self.surroundings.environment, **variables}
        return replace(self, surroundings=replace(self.surroundings, environment=environment))

    def plan(self) -> Plan:
        """Raises UsageError if the job cannot be started."""
        return make_plan(self.target, self.options, self.surroundings)

    def record(
        self, out: Path | None, interrupted: threading.Event, observer: Observer | None = None
    ) -> Path:
        """Runs the job until it ends or `interrupted` is set, and gives its run folder."""
        plan = self.plan()
        folder = claim(out, self.name, self.options.nodes.are_several)
        supervise(plan, folder, interrupted, observer)
        return folder

    def run(
        self,
        out: Path | None,
        observer: Observer | None = None,
        interrupted: threading.Event | None = None,
    ) -> Report:
        """Records the job and writes its report. Ctrl-C gives the verdict so far."""
        with nullcontext(interrupted) if interrupted else catching_interrupts() as stop:
            folder = self.record(out, stop, observer)
            with refusing_a_full_disk(folder):
                return report_on(folder)


def report_on(folder: Path) -> Report:
    """Writes a node's own report, which does not wait for the other nodes' folders."""
    recorded = read_run(folder)
    results = read_ranks(recorded)
    report = build_report(recorded, results, whole_job=False)
    write_reports(recorded, report, results)
    return report
