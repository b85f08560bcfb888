"""Compares what a report says with the leak that was planted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from leakrepro import units
from leakrepro.analysis.results import Finding, ProcessKind, Resource
from leakrepro.doctor.planted_runs import PATIENCE_SECONDS, STEPS, PlantedRun
from leakrepro.doctor.results import Check
from leakrepro.experiment.judge import judge
from leakrepro.experiment.signature import Signature
from leakrepro.probe.resources import RESOURCES

TOLERANCE = 0.1


@dataclass(frozen=True)
class Signal:
    """Where a planted leak should show."""

    name: str
    resource: Resource = "host"
    process: ProcessKind = "main"
    device: str | None = None

    def finding(self, outcome: PlantedRun) -> Finding | None:
        planted = Signature(self.resource, process=self.process, device=self.device)
        return next(iter(judge([planted], outcome.report).same), None)


def failed(name: str, detail: str) -> Check:
    return Check(name, "failed", detail)


def why_unfinished(outcome: PlantedRun) -> str | None:
    """Why the run proves nothing either way, if it does not."""
    report = outcome.report
    if report.failure:
        return f"the test script failed: {report.failure.message}"
    if report.stopped_by == "duration":
        return f"the test script did not end in {units.duration(PATIENCE_SECONDS)}"
    if report.stopped_by:
        return "the test script was stopped, since the machine's memory was about to run out"
    if not any(rank.main.inside for rank in outcome.run.ranks):
        return "the probe did not load; a wrapper may drop PYTHONPATH, or run Python with -I or -E"
    steps = report.ranks[0].steps
    return None if steps == STEPS else f"{steps or 'no'} steps were counted, of {STEPS}"


def read_rate(outcome: PlantedRun, signal: Signal) -> Check:
    if problem := why_unfinished(outcome):
        return failed(signal.name, problem)
    planted = 1 if RESOURCES[signal.resource].is_count else outcome.plant.size
    finding = signal.finding(outcome)
    read = finding.per_step if finding else None
    said = "no leak was read" if read is None else f"read {units.amount(read, signal.resource)}"
    detail = f"planted {units.amount(planted, signal.resource)} a step, {said}"
    if read is None or abs(read - planted) > TOLERANCE * planted:
        return Check(signal.name, "failed", detail, None, planted, read)
    return Check(signal.name, "ok", detail, None, planted, read)


def read_blame(outcome: PlantedRun, signal: Signal, holder: str | None) -> Check:
    """Checks the rate and the line, and the holder if the leak has one."""
    check, finding = read_rate(outcome, signal), signal.finding(outcome)
    if check.status != "ok" or finding is None:
        return check
    suspect = next(iter(finding.suspects), None)
    if suspect is None:
        why = [note.reason for note in outcome.report.notes if note.kind == "not-inspected"]
        wrong = why[0] if why else "no suspects"
    elif holder and suspect.path != holder:
        wrong = f"the holder was given as {suspect.path}, and is {holder}"
    elif not suspect.sites:
        wrong = "no line was given"
    elif not outcome.is_planted_at(suspect.sites[0]):
        wrong = f"the line was given as {suspect.sites[0]}, which is wrong"
    else:
        right = "holder and line" if holder else "line"
        return replace(check, detail=f"{check.detail}, with its {right}")
    return replace(check, status="failed", detail=f"{check.detail}, but {wrong}")


def excused(check: Check, outcome: PlantedRun, gap: str | None, mend: str) -> Check:
    """Turns a failed check into a gap, if the machine is known to lack what it takes."""
    if gap is None or check.status != "failed" or why_unfinished(outcome):
        return check
    return replace(check, status="gap", detail=gap, mend=mend)
