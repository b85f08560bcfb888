"""Entries and outcomes in words, for the terminal, JUnit, the step summary and pytest."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Sequence

from leakrepro import units
from leakrepro.analysis.results import Report
from leakrepro.check.entry_runner import EntryOutcome
from leakrepro.check.expectations import TIMEOUT
from leakrepro.check.suite_entries import Entry
from leakrepro.probe.secrets.values import mask_arguments
from leakrepro.report.control_characters import inert, one_line
from leakrepro.report.render.text import TRACEBACK_LINES, shortest
from leakrepro.report.sections.suspects import suspect_blocks


def plan_line(entry: Entry) -> str:
    """An entry as `--list` prints it."""
    target, options, expected = entry.target, entry.options, entry.expected
    script = os.path.relpath(entry.home / target.script) if target.script else None
    what = [script] if script else ["-m", target.module]
    verdict = expected.verdict
    if verdict == "leak":
        verdict += f" on {units.name_ranks(expected.ranks) if expected.ranks else 'every rank'}"
    parts = [
        shlex.join([*what, *mask_arguments(target.args)]),
        f"nproc {options.nproc}",
        options.python and f"python {options.python}",
        options.steps and f"steps {options.steps}",
        options.duration and f"duration {units.duration(options.duration)}",
        f"timeout {units.duration(entry.timeout)}",
        f"expect {verdict}",
        expected.failure and f"failure {expected.failure['kind']}",
        *(f"accept {fingerprint}" for fingerprint in (*expected.accepted, *expected.tolerated)),
    ]
    for key in ("max_slope", "max_peak", "max_gpu_peak"):
        if getattr(expected, key) is not None:
            parts.append(f"{key} {units.size(getattr(expected, key))}")
    return one_line(f"{entry.name}: " + ", ".join(map(str, filter(None, parts))))


def figures_line(outcome: EntryOutcome) -> str:
    if not (outcome.report and outcome.figures):
        return ""
    report, figures = outcome.report, outcome.figures
    slope, peak, gpu_peak = figures.slope(), figures.peak("host"), figures.peak("gpu")
    verdict = TIMEOUT if any(one.kind == TIMEOUT for one in outcome.problems) else report.verdict
    parts = [report.failure.kind if report.failure else verdict]
    parts += [f"slope {units.size(slope.value)}/{figures.unit}"] if slope and slope.lasts else []
    parts += [f"peak {units.size(peak.value)}"] if peak else []
    parts += [f"GPU peak {units.size(gpu_peak.value)}"] if gpu_peak else []
    return ", ".join(parts)


def detail_lines(outcome: EntryOutcome) -> list[str]:
    lines = [*map(str, outcome.problems)] or [*filter(None, [outcome.skipped])]
    if outcome.problems and outcome.report:
        lines += evidence_lines(outcome.report)
    lines += outcome.remarks
    if outcome.problems and outcome.report:
        lines.append(f"run folder: {shortest(outcome.report.folder)}")
    return list(map(one_line, lines))


def evidence_lines(report: Report) -> list[str]:
    traceback = inert(report.failure.traceback or "") if report.failure else ""
    lines = [f"  {line}" for line in traceback.splitlines()[-TRACEBACK_LINES:]]
    for heading, block in suspect_blocks(report):
        lines += [heading, *(f"  {line}" for line in block)]
    return lines


def tally(outcomes: Sequence[EntryOutcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    text = ", ".join(f"{counts[s]} {s}" for s in ("failed", "passed", "skipped") if counts[s])
    return f"{text} in {units.duration(sum(outcome.seconds for outcome in outcomes))}"
