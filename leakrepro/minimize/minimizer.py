"""Minimizes a target, a finished run, or what an earlier minimization left."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from leakrepro.analysis.results import Report
from leakrepro.errors import UsageError
from leakrepro.experiment.job import Job
from leakrepro.experiment.project_files import Files, ProjectFile, list_files
from leakrepro.experiment.workspace import NO_LANDLOCK
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.launch.options import Options, Target
from leakrepro.launch.plan import Plan
from leakrepro.minimize.oracle.trial_runner import Placement, Stopped, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.first_run import first_run
from leakrepro.minimize.original.project import Project
from leakrepro.minimize.original.recorded_job import recorded_job
from leakrepro.minimize.output import folder
from leakrepro.minimize.reduction.leak_conditions import Simplification
from leakrepro.minimize.session import MinimizeSession, Status
from leakrepro.minimize.syntax.program import Program
from leakrepro.probe.write_guard import landlock
from leakrepro.record.minimization import REPRO_FILE, Minimization, read_minimization
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

DEFAULT_BUDGET_SECONDS = 600.0
# An endless job's first run may take this share of the budget, or this long if that is more.
_FIRST_RUN_SHARE = 0.2
_LEAST_FIRST_RUN_SECONDS = 60.0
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


def minimize(job: Job, out: Path | None, limits: Limits) -> MinimizeResult:
    deadline = monotonic() + limits.budget
    if job.options.duration is None:
        longest = max(_FIRST_RUN_SHARE * limits.budget, _LEAST_FIRST_RUN_SECONDS)
        job = job.with_options(duration=longest)
    plan, target = job.plan(), job.target
    out = folder.claim_folder(out, job.name)
    script, home = Path(os.path.abspath(plan.source)), job.surroundings.folder
    root = home if home in script.parents or target.module else script.parent
    with _runner(plan, limits) as runner, contextlib.suppress(Stopped):
        files = list_files(dict.fromkeys([root, home]), script, [out, runner.scratch])
        original, project = first_run(
            runner, files, root, out / folder.ORIGINAL_RUN, limits.status.say
        )
        if not any(finding.per_step for finding in original.report.findings):
            return MinimizeResult(out, original.report)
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
        variants = list(_variants(plan, project, original, files))
        return _carry_out(runner, session, original, variants, project.libraries, out, deadline)
    return MinimizeResult(out, was_interrupted=True)


def resume(out: Path, limits: Limits) -> MinimizeResult:
    deadline, out = monotonic() + limits.budget, out.resolve()
    summary, progress = read_minimization(out), folder.read_progress(out)
    original = Original(build_report(read_run(out / folder.ORIGINAL_RUN)), progress.seconds)
    options = Options(
        summary.nproc, summary.python, summary.framework, uses_launcher=summary.uses_launcher
    )
    plan = Job(Target(summary.target, out / REPRO_FILE), options).plan()
    placement = Placement(summary.nproc, progress.files)
    variant = Simplification(Program.parse(progress.source), placement, progress.resource)
    with _runner(plan, limits) as runner, contextlib.suppress(Stopped):
        session = MinimizeSession(runner, original, out, summary, progress, limits.status)
        return _carry_out(runner, session, original, [variant], progress.libraries, out, deadline)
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
    variants: list[Simplification],
    libraries: list[str],
    out: Path,
    deadline: float,
) -> MinimizeResult:
    ranks = original.report.ranks
    peak = sum((rank.peak_rss or 0) * (1 + min(rank.workers, 16)) for rank in ranks)
    runner.memory = 2 * peak + _SPARE_BYTES
    runner.preload(libraries)
    start = session.begin(variants)
    if start is None:
        reason = session.why_not or "it ran, and did not leak in the same way"
        return MinimizeResult(out, original.report, why_not=reason)
    session.reduce(start, deadline)
    stopped = runner.interrupted.is_set()
    return MinimizeResult(
        out, original.report, session.summary, session.report, None, stopped, session.writes_outside
    )


def _variants(
    plan: Plan, project: Project, original: Original, files: Files
) -> Iterator[Simplification]:
    """The forms to start from, the simplest first: from one joined file to the whole project."""
    nproc, resource = plan.options.nproc, original.finding.resource
    own = {path.resolve() for path in (project.script, *project.modules.values())}
    own |= {
        entry.source.resolve()
        for name, entry in files.items()
        if (project.home / name).resolve() in own
    }
    others = {name: entry for name, entry in files.items() if entry.source.resolve() not in own}
    joined = project.joined(plan.target.args, original.suspect, inline=True)
    others = {**_emptied_folders(files, others), **others}
    yield Simplification(joined, Placement(nproc), resource)
    if others:
        yield Simplification(joined, Placement(nproc, others), resource)
    if project.modules:
        modules = {
            project.place_of(name): ProjectFile(_users_file(project, path, files), True)
            for name, path in project.modules.items()
        }
        alone = project.joined(plan.target.args, original.suspect, inline=False)
        yield Simplification(alone, Placement(nproc, {**others, **modules}), resource)


def _emptied_folders(files: Files, kept: Files) -> Files:
    """The folders that held only inlined code.

    A path such as `scripts/../settings.json` still needs them.
    """
    folders = {os.path.dirname(name): entry for name, entry in files.items() if name not in kept}
    return {name: ProjectFile(entry.source.parent, True) for name, entry in folders.items() if name}


def _users_file(project: Project, path: Path, files: Files) -> Path:
    """The user's own file, of which `path` may be a scratch copy."""
    entry = files.get(os.path.relpath(path, project.home))
    return entry.source if entry else path.resolve()


@contextlib.contextmanager
def _runner(plan: Plan, limits: Limits) -> Iterator[TrialRunner]:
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
