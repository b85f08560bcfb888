"""The one-line statements of a verdict, a leak and a failure."""

from __future__ import annotations

import math

from leakrepro import units
from leakrepro.analysis.results import Failure, Finding, RankSummary, Report
from leakrepro.probe.resources import RESOURCES


def rate(finding: Finding) -> str:
    if finding.per_step is None:
        return f"{units.amount(finding.per_second, finding.resource)}/s"
    return f"{units.amount(finding.per_step, finding.resource)}/step"


def headline(report: Report) -> str:
    """The sentence that follows the verdict."""
    if report.verdict == "leak":
        return leak_statement(report) + _ranks_without_leak(report)
    if report.verdict == "inconclusive":
        return report.advice[0]
    seen = units.name_ranks(rank.rank for rank in report.ranks)
    where = f"{seen} (the rest are on other nodes)" if report.missing_ranks else "any rank"
    return f"no leak on {where}; this run would have shown one of {_floor(report.ranks)}"


def _floor(ranks: list[RankSummary]) -> str:
    """The smallest leak that would have shown on all these ranks."""
    rows = [(rank, row) for rank in ranks for row in rank.series]
    rank, row = max(rows, key=lambda pair: pair[1].smallest_visible)
    unit = "step" if rank.steps else "s"
    text = f"{units.size(row.smallest_visible)}/{unit} or more"
    outside = max(row.smallest_outside_malloc or 0 for _, row in rows)
    return (
        f"{text} ({units.size(outside)}/{unit} outside malloc)"
        if outside > row.smallest_visible
        else text
    )


def most_urgent_first(report: Report) -> list[Finding]:
    """The findings, beginning with those of the resource that will run out first.

    Leaked threads take some memory with them, but it is the threads that will end the job.
    """

    def seconds_left(finding: Finding) -> float:
        return finding.runs_out.seconds_left if finding.runs_out else math.inf

    first = min(report.findings, key=seconds_left, default=None)
    return sorted(report.findings, key=lambda one: first is None or one.resource != first.resource)


def leak_statement(report: Report) -> str:
    """Which ranks have the most urgent leak, and how fast they grow."""
    top = most_urgent_first(report)[0]
    alike = [f for f in report.findings if (f.process, f.resource) == (top.process, top.resource)]
    ranks = {finding.rank for finding in alike}
    who = units.name_ranks(ranks)
    if top.process == "worker":
        text = f"the workers of {who} grow"
    else:
        text = f"{who} grow{'s' if len(ranks) == 1 else ''}"
    text += f" {'up to ' if rate(alike[-1]) != rate(top) else ''}{rate(top)}"
    row = RESOURCES[top.resource]
    if not row.is_count and row.name != "host":  # a count names its own unit
        text += f" of {row.label}"
    if top.after_steps:
        text += " after the last step"
    if top.stair:
        every = f"{units.number(top.stair.period)} {'steps' if top.per_step else 's'}"
        text += f" ({units.amount(top.stair.size, top.resource)} every {every})"
    return text


def _ranks_without_leak(report: Report) -> str:
    leaking = {finding.rank for finding in report.findings}
    others = [rank for rank in report.ranks if rank.rank not in leaking and rank.series]
    if not others or report.advice:
        return ""
    who, verb = units.name_ranks(rank.rank for rank in others), "does" if len(others) == 1 else "do"
    return f"; {who} {verb} not leak {_floor(others)}"


def failure_line(failure: Failure) -> str:
    return failure.message if failure.rank is None else f"rank {failure.rank}: {failure.message}"
