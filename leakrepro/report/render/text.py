"""Prints a report in the terminal."""

from __future__ import annotations

import os
import shlex

from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from leakrepro.analysis.results import Report
from leakrepro.report.control_characters import inert, one_line
from leakrepro.report.sections import headlines
from leakrepro.report.sections.series_table import SeriesTable, make_table
from leakrepro.report.sections.summary import note_lines, summary_lines
from leakrepro.report.sections.suspects import suspect_blocks

TRACEBACK_LINES = 24
_STYLES = {"leak": "bold red", "clean": "bold green", "inconclusive": "bold yellow"}


def print_report(report: Report, console: Console, can_minimize: bool = False) -> None:
    def say(text: str, indent: int = 2, style: str = "") -> None:
        console.print(Text(" " * indent + one_line(text), style), soft_wrap=True)

    def banner(word: str, style: str, text: str) -> None:
        console.print(Text.assemble((word.upper(), style), "  ", one_line(text)), soft_wrap=True)

    if report.failure:
        banner(report.failure.kind, "bold red", headlines.failure_line(report.failure))
        for sentence in report.failure.evidence:
            say(sentence)
        for line in inert(report.failure.traceback or "").splitlines()[-TRACEBACK_LINES:]:
            say(line, indent=4, style="dim")
        console.print()
    banner(report.verdict, _STYLES[report.verdict], headlines.headline(report))

    table = make_table(report, console.encoding)
    if table.rows:
        console.print()
        console.print(Padding(_grid(table), (0, 0, 0, 2), expand=False))
    console.print()
    for heading, lines in suspect_blocks(report):
        say(heading, style="bold")
        for line in lines:
            say(line, indent=4)
        console.print()
    for line in summary_lines(report):
        say(line)
    if report.notes:
        console.print()
        say("Notes", style="bold")
        for line in note_lines(report.notes):
            say(f"- {line}")
    console.print()
    say(f"Run folder: {shortest(report.folder)}")
    if can_minimize and report.findings:
        say(f"Next: leakrepro minimize {shlex.quote(shortest(report.folder))}")


def shortest(path: str) -> str:
    """The path as it is, or relative to the working directory if that is shorter."""
    return min(path, os.path.relpath(path), key=len)


def _grid(table: SeriesTable) -> Grid:
    grid = Grid(box=None, pad_edge=False, header_style="dim", caption=table.caption)
    for title in table.titles:
        grid.add_column(title, no_wrap=True)
    for row in table.rows:
        grid.add_row(*map(Text, row.cells), style="red" if row.leaks else "")
    return grid
