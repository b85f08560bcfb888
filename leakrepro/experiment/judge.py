"""Answers whether a run shows a given leak."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from leakrepro.analysis.results import Finding, Report
from leakrepro.experiment.signature import Signature


class Outcome(enum.Enum):
    SAME_LEAK = enum.auto()
    ANOTHER_LEAK = enum.auto()
    ABSENT = enum.auto()
    # The run was too short or too noisy to tell.
    UNDECIDED = enum.auto()
    # The job failed, so that it lacks the leak says nothing.
    BROKEN = enum.auto()


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    # The findings that are the wanted leak.
    same: list[Finding]


def judge(wanted: Sequence[Signature], report: Report, must_finish: bool = False) -> Judgement:
    """Looks for any one of the `wanted` leaks in a report.

    A leak that ends its job still counts, unless the job `must_finish` its steps.
    """
    same = [one for one in report.findings if any(leak.is_in(one) for leak in wanted)]
    is_cut_short = must_finish and report.stopped_by not in (None, "steps")
    if is_cut_short or (report.failure and (must_finish or not same)):
        return Judgement(Outcome.BROKEN, same)
    if report.findings:
        return Judgement(Outcome.SAME_LEAK if same else Outcome.ANOTHER_LEAK, same)
    return Judgement(Outcome.UNDECIDED if report.verdict == "inconclusive" else Outcome.ABSENT, [])
