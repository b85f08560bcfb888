"""The table with a row for each series of each rank: its slope, a sparkline and its shape."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro import units
from leakrepro.analysis.results import RankSummary, Report, SeriesSummary
from leakrepro.analysis.trends.trend import SUSTAINED_SHAPES, UNSETTLED_SHAPES, Shape
from leakrepro.probe.resources import MIB, RESOURCES

MAX_ROWS = 24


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
    kept = sorted(pairs, key=lambda pair: pair[1].shape not in SUSTAINED_SHAPES)[:MAX_ROWS]
    unit = "step" if pairs and pairs[0][0].steps else "second"
    rows = []
    for rank, row in sorted(kept, key=lambda pair: pair[0].rank):
        figures = (_slope(rank, row, unit), _sparkline(row, encoding), row.shape)
        rows.append(
            SeriesRow(
                (str(rank.rank), row.process, row.resource, *figures), row.shape in SUSTAINED_SHAPES
            )
        )
    more = len(pairs) - len(kept)
    return SeriesTable(
        ("rank", "process", "resource", f"per {unit} (95%)", "trend", ""),
        rows,
        f"and {more} more rows in report.json" if more else None,
    )


def _slope(rank: RankSummary, row: SeriesSummary, unit: str) -> str:
    low, high = row.interval
    by_time = "/s" if unit == "step" and not rank.steps else ""
    if row.shape not in (*SUSTAINED_SHAPES, *UNSETTLED_SHAPES, Shape.BOUNDED):
        return f"under {units.amount(max(high, 1), row.resource)}{by_time}"
    if RESOURCES[row.resource].is_count:
        return f"{units.number(row.slope)}{by_time} ({units.number(low)} to {units.number(high)})"
    text = units.size(row.slope)
    _, scale = units.size_unit(row.slope)
    return f"{text}{by_time} ({units.number(low / scale)} to {units.number(high / scale)})"


def _sparkline(row: SeriesSummary, encoding: str) -> str:
    marks = "▁▂▃▄▅▆▇█" if encoding.startswith("utf") else "_.-=*#"
    low = min(row.curve)
    # Else the jitter of a flat series would be blown up to full height.
    least = 0 if row.shape in SUSTAINED_SHAPES else MIB
    height = max(max(row.curve) - low, least, 1)
    return "".join(marks[round((value - low) / height * (len(marks) - 1))] for value in row.curve)
