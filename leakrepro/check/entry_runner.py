"""Runs one entry of a suite. A failed run is repeated, and an inconclusive one made longer."""

from __future__ import annotations

import itertools
import re
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from leakrepro import units
from leakrepro.analysis.results import Report
from leakrepro.check.baseline import regressions, version_changes
from leakrepro.check.expectations import (
    INCONCLUSIVE,
    NEW_LEAK,
    TIMEOUT,
    Problem,
    describe_leaks,
    find_problems,
)
from leakrepro.check.slopes_and_peaks import Figures, measure
from leakrepro.check.suite_entries import Entry, lengthened
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS, PLAIN
from leakrepro.launch.interpreter import question
from leakrepro.record.run import read_run

Status = Literal["passed", "failed", "skipped"]
INTERRUPTED = Problem("interrupted", "the check was stopped before this was settled")
_LEAST_HANG_SECONDS = 10.0
_NO_LONGER = (
    "it ends by itself, so the repeat was no longer; in a suite, `longer` gives the arguments "
    "for a longer run"
)


@dataclass
class EntryOutcome:
    name: str
    problems: list[Problem] = field(default_factory=list)
    # Why it did not run, if it did not.
    skipped: str | None = None
    remarks: list[str] = field(default_factory=list)
    # Of the last run.
    report: Report | None = None
    figures: Figures | None = None
    seconds: float = 0.0

    @property
    def status(self) -> Status:
        return "failed" if self.problems else "skipped" if self.skipped else "passed"


def check_entry(
    entry: Entry, folder: Path, baseline: Figures | None = None, twin: Figures | None = None
) -> EntryOutcome:
    """Runs the entry, each time in a new folder inside `folder`, which is absolute."""
    started, outcome = time.monotonic(), EntryOutcome(entry.name)
    try:
        outcome.skipped = _missing_requirement(entry)
        if not outcome.skipped:
            _run_until_sure(entry, folder, baseline, twin, outcome)
    except (UsageError, OSError) as error:
        outcome.problems = [Problem("could not run", str(error))]
    if outcome.problems and outcome.figures and baseline:
        changes = ", ".join(version_changes(outcome.figures, baseline)) or "none"
        outcome.remarks.append(f"versions changed since the baseline: {changes}")
    if outcome.report:
        findings = entry.expected.accepted_findings(outcome.report)
        outcome.remarks += [
            f"accepted: {text}" for text in describe_leaks(outcome.report, findings)
        ]
    outcome.seconds = time.monotonic() - started
    return outcome


def _run_until_sure(
    entry: Entry,
    folder: Path,
    baseline: Figures | None,
    twin: Figures | None,
    outcome: EntryOutcome,
) -> None:
    earlier: list[Problem] = []
    while True:
        outcome.report, outcome.figures, outcome.problems = _run(entry, folder, baseline, twin)
        if outcome.problems in ([], [INTERRUPTED]):
            break
        # An inconclusive run is repeated once, and so is a failed one.
        is_open = outcome.problems[0].kind == INCONCLUSIVE
        if any((problem.kind == INCONCLUSIVE) == is_open for problem in earlier):
            break
        earlier.append(outcome.problems[0])
        if is_open:
            before, entry = entry, lengthened(entry, outcome.report)
            outcome.remarks += [_NO_LONGER] if entry is before else []
    kinds = {problem.kind for problem in outcome.problems}
    outcome.remarks[:0] = [
        f"in run {number}, " + (f"{first.kind} too" if first.kind in kinds else str(first))
        for number, first in enumerate(earlier, 1)
    ]


def _run(
    entry: Entry, folder: Path, baseline: Figures | None, twin: Figures | None
) -> tuple[Report, Figures, list[Problem]]:
    duration = entry.options.duration
    is_meant_to_stop = duration is not None and duration <= entry.timeout
    limit = min(duration or entry.timeout, entry.timeout)
    # Else a job that hangs would sit out its `duration`, and pass on the steps before the hang.
    patience = entry.options.hang_timeout or max(limit / 2, _LEAST_HANG_SECONDS)
    job = entry.job.with_options(duration=limit, hang_timeout=patience)
    report = job.run(_new_folder(folder, entry.name))
    figures = measure(report, read_run(Path(report.folder)).node.header.launch)
    if report.stopped_by == "interrupt":
        return report, figures, [INTERRUPTED]

    problems = find_problems(entry.expected, report, figures, twin)
    if report.stopped_by == "duration" and not is_meant_to_stop:
        steps = max((rank.steps or 0 for rank in report.ranks), default=0)
        text = (
            f"still running after {units.duration(entry.timeout)}, at step {steps:,}; "
            "if it is only slow, raise timeout, or limit it with steps"
        )
        leaks = [problem for problem in problems if problem.kind == NEW_LEAK]
        return report, figures, [Problem(TIMEOUT, text), *leaks]
    if baseline and not any(problem.kind == INCONCLUSIVE for problem in problems):
        problems += [Problem("worse than baseline", t) for t in regressions(figures, baseline)]
    return report, figures, problems


def _new_folder(parent: Path, name: str) -> Path:
    stem = re.sub(r"\W+", "-", name).strip("-")[:40] or "target"
    candidates = (parent / f"{stem}-{number}" for number in itertools.count(1))
    return next(folder for folder in candidates if not folder.exists())


def _missing_requirement(entry: Entry) -> str | None:
    framework = FRAMEWORKS[entry.options.framework or PLAIN.name]
    own = [] if framework is PLAIN else [framework.name]
    # Only the package: asking for a module in it would import it.
    wanted = list(dict.fromkeys(name.partition(".")[0] for name in (*own, *entry.requires)))
    if not wanted:
        return None
    ask = partial(question, packages=wanted, surroundings=entry.job.surroundings)
    interpreter = ask(entry.options.python or sys.executable)
    other = None if entry.options.python else framework.other_interpreter()
    if other and framework.name not in interpreter.packages:
        interpreter = ask(str(other))
    missing = [name for name in wanted if name not in interpreter.packages]
    if not missing:
        return None
    hint = f"; {framework.install_hint}" if framework.name in missing else ""
    return f"it needs {', '.join(missing)}, which {interpreter.executable} lacks{hint}"
