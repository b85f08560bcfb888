"""Minimizes a target, a finished run, or what an earlier minimization left."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic

from leakrepro.analysis.results import Report
from leakrepro.errors import UsageError
from leakrepro.experiment.job import Job
from leakrepro.experiment.project_files import list_files
from leakrepro.experiment.workspace import NO_LANDLOCK
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.launch.options import Options, Target
from leakrepro.launch.plan import Plan
from leakrepro.minimize.oracle.calibration import Start
from leakrepro.minimize.oracle.trial_runner import OutOfTime, Placement, Stopped, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.first_run import first_run
from leakrepro.minimize.original.recorded_job import recorded_job
from leakrepro.minimize.original.starting_points import StartingPoints
from leakrepro.minimize.output import folder
from leakrepro.minimize.reduction.leak_conditions import Simplification
from leakrepro.minimize.schedule import Schedule
from leakrepro.minimize.session import MinimizeSession, Status
from leakrepro.minimize.syntax.program import Program
from leakrepro.probe.write_guard import landlock
from leakrepro.record.minimization import REPRO_FILE, Minimization, read_minimization
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

DEFAULT_BUDGET_SECONDS = 600.0
_SPARE_BYTES = 1024**3


@dataclass(frozen=True)
class Limits:
    budget: float = DEFAULT_BUDGET_SECONDS
    # Folders outside the scratch folder that candidates may write to.
    writable: Sequence[str] = ()
    status: Status = field(default_factory=Status)


@dataclass(frozen=True)
class MinimizeResult:
    folder: Path
    original: Report | None = None
    # None if there is no reproducer, and then `why_not` may say more than the original's report.
    summary: Minimization | None = None
    verified: Report | None = None
    why_not: str | None = None
    was_interrupted: bool = False
    # What the verified reproducer changes outside its folder when nothing holds it back.
    writes_outside: Sequence[str] = ()
    # Why it is not the smallest version that trials confirmed.
    setback: str | None = None
    # Before there was a reproducer.
    ran_out_of_time: bool = False


def minimize(job: Job, out: Path | None, limits: Limits) -> MinimizeResult:
    schedule, has_own_duration = Schedule(limits.budget), job.options.duration is not None
    job = job.with_options(duration=job.options.duration or schedule.first_run_seconds)
    plan, target = job.plan(), job.target
    out = folder.claim_folder(out, job.name)
    script, home = Path(os.path.abspath(plan.source)), job.surroundings.folder
    root = home if home in script.parents or target.module else script.parent
    with _runner(plan, limits, schedule) as runner, contextlib.suppress(Stopped):
        files = list_files(dict.fromkeys([root, home]), script, [out, runner.scratch])
        original, project = first_run(
            runner, files, root, out / folder.ORIGINAL_RUN, limits.status.say
        )
        if not any(finding.per_step for finding in original.report.findings):
            report, is_late = original.report, monotonic() >= schedule.end
            was_cut = report.stopped_by == "duration" and (is_late or not has_own_duration)
            was_too_short = was_cut and report.verdict == "inconclusive"
            return MinimizeResult(out, original.report, ran_out_of_time=was_too_short)
        summary = Minimization(
            target=target.name,
            python=plan.interpreter.executable,
            framework=plan.framework.name,
            uses_launcher=runner.plan.uses_launcher,
            nproc=job.options.nproc,
            args=[],
            companions=[],
            needs=[],
            does_without=[],
            original_lines=project.lines,
            lines=project.lines,
            trials=1,
            finished=False,
            verified_by=None,
        )
        progress = folder.SavedProgress("", "", {}, project.libraries, [], original.seconds)
        session = MinimizeSession(runner, original, out, summary, progress, limits.status)
        starts = StartingPoints(runner, project, original, files)
        begin = partial(session.begin, starts.carved(), starts.whole())
        return _carry_out(runner, session, original, begin, project.libraries, out, schedule)
    is_interrupted = runner.interrupted.is_set()
    return MinimizeResult(out, was_interrupted=is_interrupted, ran_out_of_time=not is_interrupted)


def resume(out: Path, limits: Limits) -> MinimizeResult:
    schedule, out = Schedule(limits.budget), out.resolve()
    summary, progress = read_minimization(out), folder.read_progress(out)
    original = Original(build_report(read_run(out / folder.ORIGINAL_RUN)), progress.seconds)
    options = Options(
        summary.nproc, summary.python, summary.framework, uses_launcher=summary.uses_launcher
    )
    plan = Job(Target(summary.target, out / REPRO_FILE), options).plan()
    edited = {name: text.encode() for name, text in progress.edited.items()}
    placement = Placement(summary.nproc, progress.files, summary.script, edited)
    variant = Simplification(Program.parse(progress.source), placement, progress.resource)
    with _runner(plan, limits, schedule) as runner, contextlib.suppress(Stopped):
        session = MinimizeSession(runner, original, out, summary, progress, limits.status)
        begin = partial(session.begin, [], [variant])
        return _carry_out(runner, session, original, begin, progress.libraries, out, schedule)
    return MinimizeResult(out, original.report, summary, was_interrupted=True)


def minimize_run(run_folder: Path, out: Path, limits: Limits | None = None) -> Minimization:
    """Minimizes the job of a finished run. Raises UsageError if no reproducer comes of it."""
    job = recorded_job(run_folder)
    outcome = minimize(job, out, limits or Limits())
    if outcome.summary is None:
        raise UsageError(
            f"{job.target.name} could not be minimized; `leakrepro minimize {run_folder}` says why"
        )
    return outcome.summary


def _carry_out(
    runner: TrialRunner,
    session: MinimizeSession,
    original: Original,
    begin: Callable[[], Start | None],
    libraries: list[str],
    out: Path,
    schedule: Schedule,
) -> MinimizeResult:
    ranks = original.report.ranks
    peak = sum((rank.peak_rss or 0) * (1 + min(rank.workers, 16)) for rank in ranks)
    runner.memory = 2 * peak + _SPARE_BYTES
    try:
        runner.preload(libraries)
        start = begin()
    except OutOfTime:
        return MinimizeResult(out, original.report, ran_out_of_time=True)
    if start is None:
        reason = session.why_not or "it ran, and did not leak in the same way"
        return MinimizeResult(out, original.report, why_not=reason)
    session.reduce(start, schedule)
    stopped = runner.interrupted.is_set()
    return MinimizeResult(
        out,
        original.report,
        session.summary,
        session.report,
        None,
        stopped,
        session.writes_outside,
        session.setback,
    )


@contextlib.contextmanager
def _runner(plan: Plan, limits: Limits, schedule: Schedule) -> Iterator[TrialRunner]:
    if not landlock.version():
        limits.status.say(NO_LANDLOCK)
    writable = [_existing(one) for one in limits.writable]
    with (
        catching_interrupts() as interrupted,
        tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(
            TrialRunner(plan, Path(scratch).resolve(), writable, interrupted)
        ) as runner,
    ):
        runner.deadline = schedule.end
        limits.status.trials = lambda: runner.trials
        yield runner


def _existing(folder: str) -> str:
    """Makes the folder if it is missing, since Landlock can allow only what exists."""
    try:
        if not os.path.exists(folder):
            os.makedirs(folder)
    except OSError as error:
        raise UsageError(
            f"cannot make {folder} ({error.strerror}); give --writable another folder"
        ) from None
    return os.path.abspath(folder)
