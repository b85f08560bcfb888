"""A report, for the terminal."""

from __future__ import annotations

import os

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from leakrepro import units
from leakrepro.analysis.results import RankSummary, Report, SeriesSummary
from leakrepro.report import wording
from leakrepro.report.plain import inert, one_line
from leakrepro.report.suspects import suspect_blocks

MAX_ROWS = 24
TRACEBACK_LINES = 24
_STYLES = {"leak": "bold red", "clean": "bold green", "inconclusive": "bold yellow"}


def print_report(report: Report, console: Console) -> None:
    def say(text: str, indent: int = 2, style: str = "") -> None:
        console.print(Text(" " * indent + one_line(text), style), soft_wrap=True)

    def banner(word: str, style: str, text: str) -> None:
        console.print(Text.assemble((word.upper(), style), "  ", one_line(text)), soft_wrap=True)

    if report.failure:
        banner(report.failure.kind, "bold red", wording.failure_line(report.failure))
        for line in inert(report.failure.traceback or "").splitlines()[-TRACEBACK_LINES:]:
            say(line, indent=4, style="dim")
        console.print()
    banner(report.verdict, _STYLES[report.verdict], wording.headline(report))

    if any(rank.series for rank in report.ranks):
        console.print()
        console.print(Padding(_table(report, console), (0, 0, 0, 2), expand=False))
    console.print()
    for heading, lines in suspect_blocks(report):
        say(heading, style="bold")
        for line in lines:
            say(line, indent=4)
        console.print()
    for kind in dict.fromkeys(finding.kind for finding in report.findings):
        if kind in wording.CAUSES:
            say(f"Cause: {wording.CAUSES[kind]}.")
    for line in wording.forecasts(report):
        say(line)
    for doubt in report.advice[report.verdict == "inconclusive" :]:
        say(f"Unsettled: {doubt}")
    if report.ranks:
        say("Counted: " + "; ".join(wording.counted_lines(report)))
    gpu = report.gpu
    say(f"GPU: {gpu.detail}" if gpu.measured else f"GPU: not measured ({gpu.detail})")
    if report.notes:
        console.print()
        say("Notes", style="bold")
        for line in wording.note_lines(report.notes):
            say(f"- {line}")
    console.print()
    say(f"Run folder: {_shortest(report.folder)}")


def _shortest(folder: str) -> str:
    return min(folder, os.path.relpath(folder), key=len)


def _table(report: Report, console: Console) -> Table:
    rows = [(rank, row) for rank in report.ranks for row in rank.series]
    kept = sorted(rows, key=lambda pair: pair[1].shape not in ("steady", "periodic"))[:MAX_ROWS]
    unit = "step" if rows[0][0].steps else "second"
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("rank", "process", "resource", f"per {unit} (95%)", "trend", ""):
        table.add_column(title, no_wrap=True)
    for rank, row in sorted(kept, key=lambda pair: pair[0].rank):
        leaks = row.shape in ("steady", "periodic")
        cells = (
            str(rank.rank),
            row.process,
            row.resource,
            _slope(rank, row, leaks, unit),
            _sparkline(row, console.encoding),
            row.shape,
        )
        table.add_row(*map(Text, cells), style="red" if leaks else "")
    if len(rows) > len(kept):
        table.caption = f"and {len(rows) - len(kept)} more rows in report.json"
    return table


def _slope(rank: RankSummary, row: SeriesSummary, leaks: bool, unit: str) -> str:
    low, high = row.interval
    by_time = "/s" if unit == "step" and not rank.steps else ""
    if not leaks and row.shape not in ("slowing", "unsettled", "bounded"):
        return f"under {units.amount(max(high, 1), row.resource)}{by_time}"
    if row.resource in ("fds", "threads"):
        return f"{units.number(row.slope)}{by_time} ({units.number(low)} to {units.number(high)})"
    text = units.size(row.slope)
    scale = 1024 ** ["B", "KiB", "MiB", "GiB", "TiB"].index(text.split()[1])
    return f"{text}{by_time} ({units.number(low / scale)} to {units.number(high / scale)})"


def _sparkline(row: SeriesSummary, encoding: str) -> str:
    marks = "▁▂▃▄▅▆▇█" if encoding.startswith("utf") else "_.-=*#"
    low = min(row.curve)
    # Else the jitter of a flat series would be blown up to full height.
    least = 0 if row.shape in ("steady", "periodic") else 1024**2
    height = max(max(row.curve) - low, least, 1)
    return "".join(marks[round((value - low) / height * (len(marks) - 1))] for value in row.curve)
