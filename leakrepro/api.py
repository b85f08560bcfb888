"""One run, from a target to a report."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from leakrepro.analysis.analyse import analyse
from leakrepro.analysis.results import Report
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.launch.options import Options, Target
from leakrepro.launch.plan import make_plan
from leakrepro.launch.supervisor import Observer, supervise
from leakrepro.record.folder import claim
from leakrepro.record.run import read_run
from leakrepro.report.files import write_reports
from leakrepro.suite.targets import resolve_target


def run(
    target: str | os.PathLike[str] | None = None,
    args: Sequence[str] = (),
    *,
    module: str | None = None,
    nproc: int = 1,
    python: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    framework: str | None = None,
    steps: int | None = None,
    duration: float | None = None,
    step_at: str | None = None,
    threshold: float = 1024,
    inspect: bool = True,
    fixed: bool = False,
    device: str | None = None,
) -> Report:
    """Run a case, a script or a module, and say whether it leaks.

    The keywords are the flags of `leakrepro run`; `duration` is in seconds, and `threshold` in
    bytes a step. Bad input raises `UsageError`. A crash of the target is the report's `failure`.
    """
    name = None if target is None else os.fspath(target)
    interpreter = None if python is None else os.fspath(python)
    return execute(
        resolve_target(name, module, args, fixed, device),
        Options(nproc, interpreter, framework, steps, duration, step_at, threshold, inspect),
        None if out is None else Path(out),
    )


def execute(
    target: Target, options: Options, out: Path | None, observer: Observer | None = None
) -> Report:
    plan = make_plan(target, options)
    folder = claim(out, target.module or Path(target.name).stem)
    with catching_interrupts() as interrupted:
        supervise(plan, folder, interrupted, observer)
        recorded = read_run(folder)
        report = analyse(recorded)
        write_reports(recorded, report)
    return report
