"""The comment at the top of repro.py."""

from __future__ import annotations

import os
import textwrap
from functools import partial

from leakrepro import units
from leakrepro.analysis.results import Report
from leakrepro.minimize.frameworks import launch_command
from leakrepro.probe.resources import RESOURCES
from leakrepro.record.minimization import REPRO_FILE, Minimization
from leakrepro.report.sections import headlines

_MOST_NAMED_FILES = 8
_WIDTH = 96


def header_lines(
    summary: Minimization, resource: str, report: Report | None, trial_rate: float | None
) -> list[str]:
    """The comment's lines: equally many with or without a report, so line numbers hold."""
    if report:
        finding = next(one for one in report.findings if one.resource == resource)
        rate = f"{headlines.rate(finding)} on rank {finding.rank}"
    else:
        rate = f"{units.amount(trial_rate or 0, resource)} a turn, in a trial (not verified)"
    lines = [
        f"Leaks {RESOURCES[resource].label}: {rate}.",
        "",
        f"    {command_of(summary)}",
        "",
        f"Cut down from {os.path.basename(summary.target)} ({summary.original_lines:,} lines) "
        "by leakrepro.",
    ]
    wrap = partial(textwrap.wrap, width=_WIDTH, break_long_words=False, break_on_hyphens=False)
    return lines + [line for sentence in needs_lines(summary) for line in wrap(sentence)]


def command_of(summary: Minimization) -> str:
    return f"{launch_command(summary.framework, summary.uses_launcher, summary.nproc)} {REPRO_FILE}"


def needs_lines(summary: Minimization) -> list[str]:
    lines = []
    if summary.needs:
        lines.append(f"The leak needs {_listed(summary.needs, 'and')}.")
    if summary.does_without:
        lines.append(f"The leak does not need {_listed(summary.does_without, 'or')}.")
    if summary.script != REPRO_FILE:
        lines.append(f"The program is {summary.script}, which does not leak from another folder.")
    if others := [name for name in summary.companions if name != summary.script]:
        names = others[:_MOST_NAMED_FILES]
        more = len(others) - len(names)
        lines.append(f"It reads {_listed(names + [f'{more} more'] * bool(more), 'and')}.")
    return lines


def _listed(words: list[str], joint: str) -> str:
    return f" {joint} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
