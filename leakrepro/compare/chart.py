"""Draws the memory of all compared runs in one chart, with a colour for each row."""

from __future__ import annotations

import itertools
from pathlib import Path

from leakrepro.compare.comparison import ComparisonRow
from leakrepro.errors import UsageError
from leakrepro.probe.resources import MIB
from leakrepro.report.charts.export import COLOURS, Chart, chart_page, chart_png
from leakrepro.report.control_characters import one_line

_TITLES = {
    "host": "Resident memory of a rank",
    "worker": "Resident memory of a worker",
    "gpu": "GPU memory allocated",
}


def check_chart_path(path: Path, out: Path | None) -> None:
    if path.suffix.lower() not in (".html", ".png") or path.is_dir():
        raise UsageError(f"--chart is {str(path)!r}; give a file that ends in .html or .png")
    if not path.parent.is_dir() and path.parent != out:
        raise UsageError(f"--chart: there is no folder {path.parent}; make it first")


def draw(rows: list[ComparisonRow], path: Path) -> bytes:
    charts = make_charts(rows)
    if path.suffix.lower() == ".png":
        return chart_png(charts)
    return chart_page("leakrepro compare", charts).encode()


def make_charts(rows: list[ComparisonRow]) -> list[Chart]:
    names = [
        one_line(f"{row.number}. {' '.join(row.label)}, {row.nproc} rank{'s' * (row.nproc > 1)}")
        for row in rows
    ]
    charts = []
    # Runs without steps lie on an axis of their own.
    for resource, axis in itertools.product(_TITLES, ("step", "second")):
        points = [
            {"row": name, "run": number, axis: x, "MiB": round(y / MIB, 2)}
            for row, name in zip(rows, names)
            for number, run in enumerate(row.runs, 1)
            if bool(run.counted) == (axis == "step")
            for x, y in run.curves.get(resource, [])
        ]
        if points:
            charts.append(_chart(_TITLES[resource], axis, names, points))
    return charts


def _chart(title: str, axis: str, names: list[str], points: list[dict[str, object]]) -> Chart:
    by_row = {"field": "row", "type": "nominal"}
    legend = {"direction": "vertical", "labelLimit": 700, "symbolLimit": 0}
    encoding = {
        "x": {"field": axis, "type": "quantitative"},
        "y": {"field": "MiB", "type": "quantitative", "scale": {"zero": False}},
        "color": {**by_row, "scale": {"domain": names}, "legend": legend},
        "detail": {"field": "run"},
        "tooltip": [by_row, {"field": "run"}],
    }
    if len(names) > len(COLOURS):  # the colours come round again
        dashes = [
            [1, 0] if n < len(COLOURS) else [2 * (n // len(COLOURS)), 2] for n in range(len(names))
        ]
        encoding["strokeDash"] = {**by_row, "scale": {"domain": names, "range": dashes}}
    return {
        "title": {
            "text": title,
            "subtitle": "A line for each run, of the process that rose highest",
        },
        "height": 300,
        "data": {"values": points},
        "mark": {"type": "line", "strokeWidth": 1.5},
        "encoding": encoding,
    }
