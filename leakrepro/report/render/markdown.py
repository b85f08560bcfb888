"""Renders a report as GitHub's Markdown."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from leakrepro.analysis.results import Report
from leakrepro.record.run import Run
from leakrepro.report.control_characters import inert, one_line
from leakrepro.report.sections import headlines
from leakrepro.report.sections.environment import command_of, environment_facts
from leakrepro.report.sections.series_table import make_table
from leakrepro.report.sections.summary import distinct_stacks, note_lines, summary_lines
from leakrepro.report.sections.suspects import TYPE_TITLES, leaks

TRACEBACK_LINES = 40
# Inside a word an underscore does nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_MENTION = re.compile(r"@(?=\w)|#(?=\d)")


def escaped(text: str) -> str:
    text = html.escape(_MARKUP.sub(r"\\\g<0>", one_line(text)), quote=False)
    # An empty comment keeps GitHub from notifying a person, or linking to an issue.
    return _MENTION.sub(r"\g<0><!---->", text)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{inert(text).rstrip()}\n{fence}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def grid(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join(f"| {' | '.join(map(escaped, cells))} |" for cells in lines)


def markdown_report(run: Run, report: Report) -> str:
    ending = f"{report.failure.kind}; until then, " if report.failure else ""
    verdict = f"{ending}{report.verdict}".capitalize()
    blocks = [
        f"# {verdict}: {escaped(headlines.headline(report))}",
        fenced(command_of(run)),
        *measured_blocks(report),
        *leak_blocks(report),
        *stack_blocks(report),
        *note_blocks(report),
        *environment_blocks(environment_facts(run, report.framework)),
    ]
    return "\n\n".join(blocks) + "\n"


def measured_blocks(report: Report) -> list[str]:
    blocks = []
    if failure := report.failure:
        blocks.append(
            f"**{failure.kind.capitalize()}:** {escaped(headlines.failure_line(failure))}"
        )
        if failure.evidence:
            blocks.append(bullets(failure.evidence))
        if failure.traceback:
            blocks.append(fenced("\n".join(failure.traceback.splitlines()[-TRACEBACK_LINES:])))
    table = make_table(report)
    if table.rows:
        blocks.append(grid(table.titles, (row.cells for row in table.rows)))
    return [*blocks, *filter(None, [table.caption]), bullets(summary_lines(report))]


def leak_blocks(report: Report) -> list[str]:
    blocks = []
    for leak in leaks(report):
        blocks += [f"### {escaped(leak.heading)}", fenced("\n".join(map(one_line, leak.lines())))]
        if leak.by_type:
            blocks.append(grid(TYPE_TITLES, leak.by_type))
    return ["## Suspects", *blocks] if blocks else []


def stack_blocks(report: Report) -> list[str]:
    blocks = [f"{escaped(who)}:\n\n{fenced(text)}" for who, text in distinct_stacks(report)]
    return ["## Stacks", *blocks] if blocks else []


def note_blocks(report: Report) -> list[str]:
    return ["## Notes", bullets(note_lines(report.notes))] if report.notes else []


def environment_blocks(facts: dict[str, str]) -> list[str]:
    return ["## Versions and settings", grid(("what", "value"), facts.items())] if facts else []
