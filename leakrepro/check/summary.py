"""Outcomes as Markdown, for the summary of a GitHub Actions step."""

from __future__ import annotations

import re
from collections.abc import Sequence

from leakrepro.check.lines import detail_lines, figures_line, tally
from leakrepro.check.runner import Outcome
from leakrepro.report.plain import one_line

_MARKS = {"passed": "passed", "failed": "**FAILED**", "skipped": "skipped"}
# GitHub drops a summary of more than 1 MiB whole.
_MOST_DETAIL_CHARACTERS = 200_000


def step_summary(outcomes: Sequence[Outcome]) -> str:
    failed_first = sorted(outcomes, key=lambda outcome: not outcome.problems)
    lines = [f"## leakrepro check: {tally(outcomes)}", "", "| Target | Outcome | Measured |"]
    lines.append("|---|---|---|")
    for one in failed_first:
        cells = (_text(one.name), _MARKS[one.status], _text(one.skipped or figures_line(one)))
        lines.append(f"| {' | '.join(cells)} |")
    room = _MOST_DETAIL_CHARACTERS
    for one in failed_first:
        details = detail_lines(one) if one.problems or one.remarks else []
        room -= sum(map(len, details))
        if details and room > 0:
            lines += ["", f"### {_text(one.name)}", "", *(f"    {line}" for line in details)]
    return "\n".join(lines) + "\n\n"


def _text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", one_line(text))
