"""Whole runs, in fresh processes under the real launcher, and the judge that uses them."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic

from leakrepro.analysis.analyse import analyse
from leakrepro.analysis.results import Finding, Report
from leakrepro.experiment.project_files import working_copy
from leakrepro.experiment.write_guard import kernel_limit, variables_for
from leakrepro.launch.options import Options, Target
from leakrepro.launch.plan import make_plan
from leakrepro.launch.supervisor import supervise
from leakrepro.minimize import leaks
from leakrepro.minimize.leaks import Leak
from leakrepro.minimize.oracle.acceptance import Judge, Sighting
from leakrepro.minimize.oracle.trial_runner import Placement, Stopped, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.output.formatting import ORIGIN_COMMENT, finished_source
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Program
from leakrepro.probe.trial.orders import Orders
from leakrepro.probe.write_guard.overlay import changes_in
from leakrepro.record.folder import claim
from leakrepro.record.minimization import REPRO_FILE
from leakrepro.record.run import read_run
from leakrepro.report.files import write_reports

_PATIENCE = 3
_SPARE_SECONDS = 30.0


class RunJudge(Judge):
    """Verifies the result, and judges every candidate where trials do not show the leak."""

    def __init__(
        self,
        bench: TrialRunner,
        setting: Placement,
        original: Original,
        resource: str,
        wanted: Leak | None,
        steps: int | None,
    ) -> None:
        super().__init__(setting, resource, original.threshold)
        self._bench = bench
        self._original = original
        self._wanted = [wanted] if wanted else original.suspects(resource)
        self._steps = steps
        # What the last run would have changed outside its folder.
        self.redirected: list[str] = []

    def sighting(self, program: Program, thoroughly: bool) -> Sighting | None:
        return super().sighting(program, thoroughly=True)

    def look(self, program: Program, thoroughly: bool) -> Sighting | None:
        folder = self._bench.new_folder()
        try:
            found = self.run(finished_source(program), folder / "run")
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return found[1] if found else None

    def run(self, source: str, out: Path) -> tuple[Report, Sighting] | None:
        bench, folder, started = self._bench, self._bench.new_folder(), monotonic()
        options = Options(
            nproc=self.setting.nproc,
            python=bench.plan.interpreter.executable,
            framework=bench.plan.framework.name,
            uses_launcher=bench.plan.uses_launcher,
            steps=self._steps,
            duration=_PATIENCE * self._original.seconds + _SPARE_SECONDS,
            threshold=self.threshold,
        )
        bench.trials += 1
        try:
            guard = bench.guard(folder, out)
            work = working_copy(folder, self.setting.companions, guard)
            (work / REPRO_FILE).unlink(missing_ok=True)
            (work / REPRO_FILE).write_text(source, encoding="utf-8")
            target = Target(REPRO_FILE, Path(REPRO_FILE))
            report = guarded_run(bench, target, options, work, Orders(guard), out)
            self.redirected = changes_in(guard.shadow)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if report.failure or report.stopped_by not in (None, "steps"):
            return None
        origin = marks.lines_under(source, {ORIGIN_COMMENT})
        found = [one for one in report.findings if self._has_the_leak(one, origin)]
        if not found:
            return None
        others = [
            leak
            for finding in report.findings
            for leak in _suspects(finding)
            if leak.names and not self._is_wanted(leak, set())
        ]
        rate = max(one.per_step or one.per_second for one in found)
        return report, Sighting(
            rate, frozenset(f.rank for f in found), others, monotonic() - started
        )

    def _has_the_leak(self, finding: Finding, origin: set[int]) -> bool:
        if finding.resource != self.resource:
            return False
        if not self._wanted:  # the first run named nothing, so neither need this one
            return not any(suspect.chain for suspect in finding.suspects[:1])
        return any(self._is_wanted(leak, origin) for leak in _suspects(finding))

    def _is_wanted(self, leak: Leak, origin: set[int]) -> bool:
        has_its_origin = not origin or not leak.lines or bool(origin & leak.lines)
        return has_its_origin and any(one.is_reported_as(leak) for one in self._wanted)


def _suspects(finding: Finding) -> list[Leak]:
    return [leaks.of_suspect(one, finding.resource, REPRO_FILE) for one in finding.suspects]


def guarded_run(
    bench: TrialRunner, target: Target, options: Options, work: Path, orders: Orders, out: Path
) -> Report:
    folder = claim(out, "")
    options = replace(options, writable=kernel_limit(orders.guard))
    with inside(work, variables_for(orders)):
        supervise(make_plan(target, options), folder, bench.interrupted, None)
        if bench.interrupted.is_set():
            raise Stopped
        return report_on(folder)


def report_on(folder: Path) -> Report:
    recorded = read_run(folder)
    report = analyse(recorded)
    write_reports(recorded, report)
    return report


@contextlib.contextmanager
def inside(folder: Path, variables: Mapping[str, str] | None = None) -> Iterator[None]:
    """A run takes its working folder and environment from this process."""
    home, former = os.getcwd(), dict(os.environ)
    os.chdir(folder)
    os.environ.update(variables or {})
    try:
        yield
    finally:
        os.chdir(home)
        os.environ.clear()
        os.environ.update(former)
