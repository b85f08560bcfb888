"""The job that a run folder records, ready to be run again."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.experiment.job import Job
from leakrepro.launch.options import Options, Surroundings, Target
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report


def recorded_job(folder: Path, args: Sequence[str] = ()) -> Job:
    """Reads the job from a run folder. `args`, if there are any, replace the recorded ones."""
    run = read_run(folder)
    header, report = run.node.header, build_report(run)
    launch = header.launch
    if not report.findings:
        raise UsageError(f"the run in {folder} found no leak, so there is nothing to minimize")
    mend = "give `leakrepro minimize` the script and its arguments"
    if not (launch.script or launch.module):
        raise UsageError(f"{folder} does not record which script was run; {mend}")
    if launch.args_masked and not args:
        raise UsageError(f"{folder} has secrets masked in its arguments; give them again after --")
    script, home = Path(launch.script) if launch.script else None, Path(header.cwd)
    for path in filter(None, [home, script]):
        if not path.exists():
            raise UsageError(f"{path}, which that run used, is not there now; {mend}")
    steps = max((rank.steps or 0 for rank in report.ranks), default=0)
    options = Options(
        nproc=header.nproc or 1,
        python=launch.python,
        framework=header.framework,
        steps=steps if report.stopped_by and steps else None,
        step_at=header.step_at,
        threshold=header.threshold,
    )
    target = Target(header.target, script, launch.module or "", tuple(args or launch.args))
    return Job(target, options, Surroundings(home))
