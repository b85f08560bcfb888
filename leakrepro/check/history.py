"""Keeps each check's figures in a file of its own, and draws them over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from leakrepro.check.baseline import version_changes
from leakrepro.check.entry_runner import EntryOutcome
from leakrepro.check.slopes_and_peaks import Figure, Figures
from leakrepro.errors import UsageError
from leakrepro.record.folder import write_atomically
from leakrepro.record.formats import FileFormat
from leakrepro.report.charts.export import COLOURS, RED, Chart, DrawingError, chart_page
from leakrepro.report.control_characters import one_line

PAGE_FILE = "history.html"
MOST_DRAWN = 365
# How to find each figure, and the unit of its axis in bytes and in words.
_MEASURES: dict[str, tuple[Callable[[Figures], Figure | None], int, str]] = {
    "steepest slope": (Figures.slope, 1024, "KiB/{unit}"),
    "peak": (lambda figures: figures.peak("host"), 1024**2, "MiB"),
    "GPU peak": (lambda figures: figures.peak("gpu"), 1024**2, "MiB"),
}


@dataclass(frozen=True)
class _StoredOutcome:
    status: str
    problems: list[str] = field(default_factory=list)
    figures: Figures | None = None


@dataclass(frozen=True)
class _StoredCheck:
    date: str
    targets: dict[str, _StoredOutcome]

    def __post_init__(self) -> None:
        try:
            self.local_time()
        except (ValueError, OverflowError):
            raise ValueError(f"date: {self.date!r:.40} is no ISO 8601 time") from None

    def local_time(self) -> datetime:
        return datetime.fromisoformat(self.date).astimezone()


_FILE = FileFormat("history", _StoredCheck, version=1, stores_kind=True, indent=1)


@dataclass(frozen=True)
class Point:
    """One target's figures in one check."""

    date: datetime
    target: str
    status: str
    figures: Figures


def keep(folder: Path, name: str, outcomes: Sequence[EntryOutcome]) -> None:
    """Adds a check to the history, in a file of its own `name`, since checks may run at once."""
    targets = {
        one.name: _StoredOutcome(one.status, [p.kind for p in one.problems], one.figures)
        for one in outcomes
    }
    date = datetime.now().astimezone().isoformat(timespec="seconds")
    _FILE.write(folder / f"{name}.json", _StoredCheck(date, targets))


def draw(folder: Path) -> list[str]:
    """Writes the page. Says what had to be left out, and where the page is."""
    points, gaps = read_history(folder)
    if not points:
        return [*gaps, f"{PAGE_FILE} was not drawn: nothing has been measured yet"]
    dates = sorted({point.date for point in points})
    caption = (
        f"From {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}, the largest figure of any rank. "
        "A red point is a check that the target failed."
    )
    try:
        page = chart_page("Memory, check by check", history_charts(points), [caption, *gaps])
    except DrawingError as error:
        return [*gaps, f"{PAGE_FILE} was not drawn: {error}"]
    write_atomically(folder / PAGE_FILE, page)
    return [*gaps, str(folder / PAGE_FILE)]


def read_history(folder: Path) -> tuple[list[Point], list[str]]:
    """The points, oldest first, and a line for each file that could not be read."""
    points, gaps = [], []
    for path in sorted(folder.glob("check-*.json"))[-MOST_DRAWN:]:
        try:
            points += _points(_FILE.read(path, "it is left out of the charts"))
        except UsageError as error:
            gaps.append(str(error))
    return sorted(points, key=lambda point: point.date), gaps


def history_charts(points: Sequence[Point]) -> list[Chart]:
    """A chart for each target and measure. Targets that failed their last check come first."""
    latest = {point.target: point for point in points}
    charts = []
    for last in sorted(latest.values(), key=lambda one: (one.status != "failed", one.target)):
        unit = last.figures.unit
        own = [one for one in points if (one.target, one.figures.unit) == (last.target, unit)]
        for measure, (pick, scale, label) in _MEASURES.items():
            rows = [
                {
                    "date": point.date.isoformat(),
                    "value": figure.value / scale,
                    "figure": f"{figure.amount(figure.value)}, {figure.owner} {figure.resource}",
                    "outcome": point.status,
                    "changed": one_line(", ".join(version_changes(point.figures, before.figures))),
                }
                for before, point in zip([own[0], *own], own)
                if (figure := pick(point.figures))
            ]
            if rows:
                title = one_line(f"{last.target}: {measure}")
                charts.append(_chart(title, label.format(unit=unit), rows))
    return charts


def _chart(title: str, label: str, rows: list[dict[str, Any]]) -> Chart:
    # Else the jitter of a flat slope, a few bytes, would be blown up to full height.
    values = [0, 1, *(1.1 * row["value"] for row in rows)]
    y = {"field": "value", "type": "quantitative", "title": label, "axis": {"minExtent": 40}}
    colours = {"domain": ["passed", "failed"], "range": [COLOURS[0], RED]}
    tips = [{"field": name} for name in ("date", "figure", "outcome", "changed")]
    return {
        "title": title,
        "height": 110,
        "data": {"values": rows},
        "encoding": {
            "x": {"field": "date", "type": "temporal", "title": None, "scale": {"padding": 12}},
            "y": {**y, "scale": {"domain": [min(values), max(values)]}},
        },
        "layer": [
            {"mark": {"type": "line", "color": COLOURS[0], "strokeWidth": 1.5}},
            {
                "mark": {"type": "circle", "size": 50, "opacity": 1},
                "encoding": {
                    "color": {"field": "outcome", "scale": colours, "legend": None},
                    "tooltip": tips,
                },
            },
        ],
    }


def _points(check: _StoredCheck) -> list[Point]:
    return [
        Point(check.local_time(), name, one.status, one.figures)
        for name, one in check.targets.items()
        if one.figures
    ]
