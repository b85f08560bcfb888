"""Runs an unpacked reproducer, and says whether it shows what the bundle says."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from leakrepro.analysis.results import Report
from leakrepro.api import execute
from leakrepro.bundle.manifest import Manifest, Recipe, RecordedLeak
from leakrepro.experiment.write_guard import guard_for, kernel_limit, variables_for
from leakrepro.launch.options import Options, Target
from leakrepro.launch.supervisor import Observer
from leakrepro.minimize.oracle.by_runs import inside
from leakrepro.probe.trial.orders import Orders
from leakrepro.record.minimization import REPRO_FILE
from leakrepro.report import wording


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
    """It can write only to `folder` and `out`."""
    target = Target(REPRO_FILE, script=Path(REPRO_FILE), args=tuple(recipe.args))
    out = out.absolute()
    with tempfile.TemporaryDirectory(prefix="leakrepro-", ignore_cleanup_errors=True) as scratch:
        guard = guard_for(Path(scratch), [folder, out])
        options = replace(options, writable=kernel_limit(guard))
        given = {**recipe.variables, **(variables or {})}
        with inside(folder, {**given, **variables_for(Orders(guard))}):
            return execute(target, options, out, observer)


def judge(manifest: Manifest, report: Report) -> Rerun:
    headline, failure = wording.headline(report), report.failure
    found = [RecordedLeak.of(finding) for finding in report.findings]
    if manifest.leaks and any(_is_same(manifest.leaks[0], leak) for leak in found):
        return Rerun(True, f"leaked again, in the same way: {headline}")
    if failure:
        is_same = failure.kind == manifest.failure and not manifest.leaks
        ending = f"({failure.kind}): {wording.failure_line(failure)}"
        return Rerun(is_same, f"failed {'again ' if is_same else ''}{ending}")
    if found:
        return Rerun(False, f"leaked, but not as the original did: {headline}")
    if report.verdict == "inconclusive":
        return Rerun(False, f"gave no verdict: {headline}")
    if manifest.leaks or manifest.failure:
        return Rerun(False, f"did not {'leak' if manifest.leaks else 'fail'} again: {headline}")
    return Rerun(True, f"did not leak, and nor did the original: {headline}")


def _is_same(original: RecordedLeak, leak: RecordedLeak) -> bool:
    if (original.process, original.resource) != (leak.process, leak.resource):
        return False
    if original.retained and original.fingerprint == leak.fingerprint:
        return True
    # Another version of a library may hold it by another path, or a snapshot may have been missed.
    agrees = original.retained == leak.retained or not (original.retained and leak.retained)
    return agrees and original.rate / 2 <= leak.rate <= 2 * original.rate
