"""Runs an unpacked reproducer, and says whether it shows what the bundle says."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from leakrepro.analysis.results import Report
from leakrepro.bundle.manifest import Manifest, Recipe
from leakrepro.experiment.job import Job
from leakrepro.experiment.judge import Outcome, judge
from leakrepro.experiment.signature import Signature
from leakrepro.experiment.workspace import Workspace
from leakrepro.launch.options import Options, Target
from leakrepro.launch.supervisor import Observer
from leakrepro.record.minimization import REPRO_FILE
from leakrepro.report.sections import headlines


@dataclass(frozen=True)
class Rerun:
    is_same: bool
    # Goes on from "The reproducer".
    sentence: str


def options_of(recipe: Recipe, python: str | None) -> Options:
    return Options(
        nproc=recipe.nproc,
        python=python,
        framework=recipe.framework,
        uses_launcher=recipe.uses_launcher,
        steps=recipe.steps,
        duration=recipe.duration,
        step_at=recipe.step_at,
        threshold=recipe.threshold,
        inspect=recipe.inspect,
        hang_timeout=recipe.hang_timeout,
        memory_limit=recipe.memory_limit,
    )


def rerun(
    folder: Path,
    recipe: Recipe,
    options: Options,
    out: Path,
    observer: Observer | None = None,
    variables: Mapping[str, str] | None = None,
) -> Report:
    """Runs the reproducer in `folder`. It can write only there and to `out`."""
    target = Target(REPRO_FILE, script=Path(REPRO_FILE), args=tuple(recipe.args))
    out = out.absolute()
    with tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as scratch:
        workspace = Workspace(Path(scratch), [folder, out])
        environment = {**os.environ, **recipe.variables, **(variables or {})}
        surroundings = workspace.surroundings(folder.absolute(), environment)
        return Job(target, options, surroundings).run(out, observer)


def compare_with_bundle(manifest: Manifest, report: Report) -> Rerun:
    headline, failure = headlines.headline(report), report.failure
    largest = [
        Signature(one.resource, one.process, None, one.fingerprint, one.retained, one.rate)
        for one in manifest.leaks[:1]
    ]
    outcome = judge(largest, report).outcome
    if outcome is Outcome.SAME_LEAK:
        return Rerun(True, f"leaked again, in the same way: {headline}")
    if failure:
        is_same = failure.kind == manifest.failure and not manifest.leaks
        ending = f"({failure.kind}): {headlines.failure_line(failure)}"
        return Rerun(is_same, f"failed {'again ' if is_same else ''}{ending}")
    if outcome is Outcome.ANOTHER_LEAK:
        return Rerun(False, f"leaked, but not as the original did: {headline}")
    if outcome is Outcome.UNDECIDED:
        return Rerun(False, f"gave no verdict: {headline}")
    if manifest.leaks or manifest.failure:
        return Rerun(False, f"did not {'leak' if manifest.leaks else 'fail'} again: {headline}")
    return Rerun(True, f"did not leak, and nor did the original: {headline}")
