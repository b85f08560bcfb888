"""Writes a comparison's files: compare.json, compare.md and the charts."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from leakrepro.compare.chart import draw
from leakrepro.compare.comparison import ComparisonRow, to_json
from leakrepro.compare.tables import to_markdown
from leakrepro.record.folder import write_atomically
from leakrepro.report.charts.export import DrawingError


def write_files(
    rows: list[ComparisonRow], folder: Path | None, chart: Path | None
) -> Iterator[str]:
    """Yields a line for what was written, or for why it was not. A failure here is no error."""
    charts = [chart] if chart else []
    try:
        if folder:
            write_atomically(folder / "compare.json", to_json(rows) + "\n")
            write_atomically(folder / "compare.md", to_markdown(rows) + "\n")
            yield f"Comparison folder: {folder}"
            charts.insert(0, folder / "compare.html")
        if charts and not any(run.curves for row in rows for run in row.runs):
            yield "No chart: no run has samples to draw."
            return
        for path in charts:
            path.write_bytes(draw(rows, path))
            yield f"Chart: {path}"
    except OSError as error:
        yield f"Not written: {error.filename or folder} ({error.strerror})"
    except DrawingError as error:
        yield f"No chart: {error}"
