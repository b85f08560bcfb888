"""Outcomes as Markdown, for the summary of a GitHub Actions step."""

from __future__ import annotations

from collections.abc import Sequence

from leakrepro.check.entry_runner import EntryOutcome
from leakrepro.check.wording import detail_lines, figures_line, tally
from leakrepro.report.render.markdown import escaped, fenced, grid

_MARKS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped"}
# GitHub drops a summary of more than 1 MiB whole.
_MOST_DETAIL_CHARACTERS = 200_000


def step_summary(outcomes: Sequence[EntryOutcome]) -> str:
    failed_first = sorted(outcomes, key=lambda outcome: not outcome.problems)
    rows = ((o.name, _MARKS[o.status], o.skipped or figures_line(o)) for o in failed_first)
    blocks = [
        f"## leakrepro check: {tally(outcomes)}",
        grid(("Target", "Outcome", "Measured"), rows),
    ]
    room = _MOST_DETAIL_CHARACTERS
    for one in failed_first:
        details = "\n".join(detail_lines(one) if one.problems or one.remarks else [])
        room -= len(details)
        if details and room > 0:
            blocks += [f"### {escaped(one.name)}", fenced(details)]
    return "\n\n".join(blocks) + "\n\n"
