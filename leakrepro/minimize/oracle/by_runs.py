"""Judges a candidate by a whole run, in fresh processes under the real launcher."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from time import monotonic

from leakrepro.analysis.results import Finding, Report
from leakrepro.experiment.job import Job
from leakrepro.experiment.judge import Outcome, judge
from leakrepro.experiment.signature import Signature, of_finding, of_suspect
from leakrepro.launch.options import Options, Target
from leakrepro.minimize.oracle.acceptance import Oracle, Sighting
from leakrepro.minimize.oracle.trial_runner import Placement, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.output.formatting import ORIGIN_COMMENT, finished_source
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Program

_PATIENCE = 3
_SPARE_SECONDS = 30.0


class RunOracle(Oracle):
    """Verifies the result, and judges every candidate where trials do not show the leak."""

    def __init__(
        self,
        runner: TrialRunner,
        placement: Placement,
        original: Original,
        resource: str,
        wanted: Signature | None,
        steps: int | None,
        uses_launcher: bool = True,
    ) -> None:
        super().__init__(placement, resource, original.threshold)
        self._runner = runner
        self._original = original
        self._wanted = [wanted] if wanted else original.suspects(resource)
        self._steps = steps
        self._uses_launcher = uses_launcher and runner.plan.uses_launcher
        # What the last run would have changed outside its folder.
        self.redirected: list[str] = []

    def sighting(self, program: Program, thoroughly: bool) -> Sighting | None:
        return super().sighting(program, thoroughly=True)

    def look(self, program: Program, thoroughly: bool) -> Sighting | Outcome:
        folder = self._runner.new_folder()
        try:
            return self.run(finished_source(program), folder / "run")[1]
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def run(self, source: str, out: Path) -> tuple[Report, Sighting | Outcome]:
        runner, script, started = self._runner, self.placement.script, monotonic()
        options = Options(
            nproc=self.placement.nproc,
            python=runner.plan.interpreter.executable,
            framework=runner.plan.framework.name,
            uses_launcher=self._uses_launcher,
            steps=self._steps,
            duration=_PATIENCE * self._original.seconds + _SPARE_SECONDS,
            threshold=self.threshold,
        )
        runner.trials += 1
        workspace = runner.new_workspace(out)
        try:
            work = workspace.copy_in(self.placement.companions, self.placement.texts_with(source))
            surroundings = workspace.surroundings(work, runner.environment)
            report = runner.run(Job(Target(script, Path(script)), options, surroundings), out)
            self.redirected = workspace.redirected()
        finally:
            shutil.rmtree(workspace.folder, ignore_errors=True)
        judgement = judge(self._wanted or [Signature(self.resource)], report, must_finish=True)
        if judgement.outcome is not Outcome.SAME_LEAK:
            return report, judgement.outcome
        origin = marks.lines_under(source, {ORIGIN_COMMENT})
        found = [one for one in judgement.same if self._has_its_origin(one, origin)]
        if not found:
            return report, Outcome.ANOTHER_LEAK
        others = [
            leak
            for finding in report.findings
            for leak in self._suspects(finding)
            # The wanted objects may hold a second resource, such as descriptors.
            if leak.names and not self._is_wanted(replace(leak, resource=self.resource))
        ]
        rate = max(of_finding(one).rate for one in found)
        ranks = frozenset(one.rank for one in found)
        return report, Sighting(rate, ranks, others, monotonic() - started)

    def _has_its_origin(self, finding: Finding, origin: set[int]) -> bool:
        if not self._wanted:
            # Where the first run looked and found no holder, a leak that has one is another.
            has_holder = any(suspect.chain for suspect in finding.suspects[:1])
            return not (has_holder and self._original.was_inspected)
        wanted = filter(self._is_wanted, self._suspects(finding))
        return any(not origin or not leak.lines or origin & leak.lines for leak in wanted)

    def _is_wanted(self, leak: Signature) -> bool:
        return any(one.matches(leak) for one in self._wanted)

    def _suspects(self, finding: Finding) -> list[Signature]:
        script = self.placement.script
        return [of_suspect(one, finding.resource, script) for one in finding.suspects]
