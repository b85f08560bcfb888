"""The table of every rank's series, and the lines that go with it, whatever they are shown in."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro import units
from leakrepro.analysis.results import RankSummary, Report, SeriesSummary
from leakrepro.report import wording

MAX_ROWS = 24
_LEAKS = ("steady", "periodic")


@dataclass(frozen=True)
class SeriesRow:
    cells: tuple[str, ...]
    leaks: bool


@dataclass(frozen=True)
class SeriesTable:
    titles: tuple[str, ...]
    rows: list[SeriesRow]
    caption: str | None


def make_table(report: Report, encoding: str = "utf-8") -> SeriesTable:
    pairs = [(rank, row) for rank in report.ranks for row in rank.series]
    kept = sorted(pairs, key=lambda pair: pair[1].shape not in _LEAKS)[:MAX_ROWS]
    unit = "step" if pairs and pairs[0][0].steps else "second"
    rows = []
    for rank, row in sorted(kept, key=lambda pair: pair[0].rank):
        figures = (_slope(rank, row, unit), _sparkline(row, encoding), row.shape)
        rows.append(
            SeriesRow((str(rank.rank), row.process, row.resource, *figures), row.shape in _LEAKS)
        )
    more = len(pairs) - len(kept)
    return SeriesTable(
        ("rank", "process", "resource", f"per {unit} (95%)", "trend", ""),
        rows,
        f"and {more} more rows in report.json" if more else None,
    )


def remarks(report: Report) -> list[str]:
    kinds = dict.fromkeys(finding.kind for finding in report.findings)
    lines = [f"Cause: {wording.CAUSES[kind]}." for kind in kinds if kind in wording.CAUSES]
    lines += wording.forecasts(report)
    lines += [f"Unsettled: {doubt}" for doubt in report.advice[report.verdict == "inconclusive" :]]
    if report.ranks:
        lines.append("Counted: " + "; ".join(wording.counted_lines(report)))
    if peaks := wording.peak_lines(report):
        lines.append("Peak: " + "; ".join(peaks))
    if own := report.own_peak:
        part = f", {units.size(own.inspection)} of it for snapshots" if own.inspection else ""
        lines.append(f"leakrepro's own peak: {units.size(own.bytes)}{part}")
    gpu = report.gpu
    return [*lines, f"GPU: {gpu.detail}" if gpu.measured else f"GPU: not measured ({gpu.detail})"]


def distinct_stacks(report: Report) -> list[tuple[str, str]]:
    """Where the other processes of a hang stood: who, and the stack that they share."""
    ranks: dict[tuple[str, str], list[int]] = {}
    failure = report.failure
    for stack in failure.stacks if failure else []:
        if failure and (stack.rank, stack.text) != (failure.rank, failure.traceback):
            ranks.setdefault((stack.process, stack.text), []).append(stack.rank)
    return [
        (("Workers of " if process == "worker" else "") + units.name_ranks(numbers), text)
        for (process, text), numbers in list(ranks.items())[:MAX_ROWS]
    ]


def _slope(rank: RankSummary, row: SeriesSummary, unit: str) -> str:
    low, high = row.interval
    by_time = "/s" if unit == "step" and not rank.steps else ""
    if row.shape not in (*_LEAKS, "slowing", "unsettled", "bounded"):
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
    least = 0 if row.shape in _LEAKS else 1024**2
    height = max(max(row.curve) - low, least, 1)
    return "".join(marks[round((value - low) / height * (len(marks) - 1))] for value in row.curve)
