"""A comparison as a table, for the terminal or in Markdown."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from leakrepro import units
from leakrepro.compare.comparison import ComparisonRow, RowFigure
from leakrepro.report.control_characters import one_line
from leakrepro.report.render.markdown import bullets, escaped

# The lines of one cell.
_Cell = list[str]
_Columns = dict[str, list[_Cell]]


class _FigureColumn(NamedTuple):
    title: str
    write: Callable[[float], str] = units.size
    is_slope: bool = False


_FIGURES = {
    "slope": _FigureColumn("slope/step", is_slope=True),
    "slope_per_second": _FigureColumn("slope/s", is_slope=True),
    "steady_rss": _FigureColumn("steady"),
    "peak_rss": _FigureColumn("peak"),
    "worker_peak_rss": _FigureColumn("worker peak"),
    "gpu_slope": _FigureColumn("GPU slope/step", is_slope=True),
    "gpu_slope_per_second": _FigureColumn("GPU slope/s", is_slope=True),
    "gpu_steady": _FigureColumn("GPU steady"),
    "gpu_peak": _FigureColumn("GPU peak"),
    "step_seconds": _FigureColumn("step time", units.duration),
}
_ROW, _VERDICT = "row", "verdict"
_NOISE_MARKS = {True: " noise", False: "", None: " ?"}
_WIDER_THAN_ANY_TABLE = 1000
_GAP = 2


def print_table(rows: list[ComparisonRow], console: Console) -> None:
    if not console.is_terminal:
        console.width = _WIDER_THAN_ANY_TABLE
    for columns in _bands(_columns(rows), console.width):
        table = Table(*(Column(h, overflow="fold") for h in columns), box=None, pad_edge=False)
        table.header_style = "dim"
        spaced = any(len(cell) > 1 for cells in columns.values() for cell in cells)
        for row, cells in zip(rows, zip(*columns.values())):
            styles = (_verdict_style(row) if heading == _VERDICT else "" for heading in columns)
            table.add_row(*map(Text, ("\n".join(cell) for cell in cells), styles))
            if spaced or row is rows[-1]:
                table.add_row()
        console.print(table)
    for line in _remarks(rows):
        console.print(Text(one_line(line), "dim"), soft_wrap=True)


def _bands(columns: _Columns, width: int) -> list[_Columns]:
    """Splits the columns into tables that fit `width`, each of which starts with the row number."""

    def needed(band: _Columns) -> int:
        texts = ([heading, *chain.from_iterable(cells)] for heading, cells in band.items())
        return sum(max(map(cell_len, lines)) + _GAP for lines in texts) - _GAP

    bands = [{_ROW: columns[_ROW]}]
    for heading, cells in columns.items():
        if len(bands[-1]) > 1 and needed({**bands[-1], heading: cells}) > width:
            bands.append({_ROW: columns[_ROW]})
        bands[-1][heading] = cells
    return bands


def _verdict_style(row: ComparisonRow) -> str:
    if set(row.outcomes) == {"clean"}:
        return "green"
    return "yellow" if set(row.outcomes) <= {"clean", "inconclusive", "interrupted"} else "red"


def to_markdown(rows: list[ComparisonRow]) -> str:
    columns = _columns(rows)
    body = [["<br>".join(map(escaped, cell)) for cell in cells] for cells in zip(*columns.values())]
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *body)]
    return "\n".join([*lines, "", bullets(_remarks(rows))])


def _remarks(rows: list[ComparisonRow]) -> list[str]:
    """What a reader must know in order not to misread the table."""
    figures = [figure for row in rows for figure in row.figures.values()]
    lines = ["Each figure is that of the highest rank; steady and peak are resident memory."]
    if any(figure.runs > 1 for figure in figures):
        lines.append(
            "A cell has the median and the range of the repeats. "
            "A difference within that range is marked as noise."
        )
    if any(figure.difference is not None and figure.noise is None for figure in figures):
        lines.append("One run cannot tell a difference (?) from noise; --repeat 3 would.")
    if any(row.scaling_efficiency for row in rows):
        lines.append(
            "Scaling is the step time at the fewest ranks over this one's, "
            "so it assumes that a rank's batch stays the same."
        )
    if inspected := [row for row in rows if any(run.inspected for run in row.runs)]:
        lines.append(
            f"Looking for what grows added some memory and time in {_name_rows(inspected)}; "
            "--no-inspect leaves that out."
        )
    by_step: dict[str, list[ComparisonRow]] = {}
    for row in rows:
        run = row.counted_runs[0]
        # Loops are alike wherever they stand, since an edit moves them.
        if kind := "turns of the loop" if run.counts_a_loop else run.counted:
            by_step.setdefault(kind, []).append(row)
    if len(by_step) > 1:
        kinds = (f"{kind} in {_name_rows(some)}" for kind, some in by_step.items())
        lines.append(f"The steps are not alike: {'; '.join(kinds)}.")
    for row in rows:
        for run in row.runs:
            if not run.is_whole:
                use = "is left out" if row.is_whole else "has figures only up to there"
                why = run.failure or run.outcome
                lines.append(f"Row {row.number}: {run.folder} ended early ({why}), and {use}.")
    return lines


def _name_rows(rows: list[ComparisonRow]) -> str:
    return units.name_ranks((row.number for row in rows), "row")


def _columns(rows: list[ComparisonRow]) -> _Columns:
    """The cells under each heading. A column in which no row has a value is left out."""
    columns = {
        _ROW: [[str(row.number)] for row in rows],
        "target": [[*map(one_line, row.label)] for row in rows],
        "ranks": [[str(row.nproc)] for row in rows],
        _VERDICT: [_outcomes(row) for row in rows],
        **{one.title: [_cell(row, name) for row in rows] for name, one in _FIGURES.items()},
        "scaling": [_scaling(row) for row in rows],
        "vs": [[f"row {row.against}"] if row.against else [] for row in rows],
    }
    return {
        heading: [cell or ["-"] for cell in cells]
        for heading, cells in columns.items()
        if any(cells)
    }


def _outcomes(row: ComparisonRow) -> _Cell:
    total = len(row.runs)
    return [word if total == 1 else f"{word} {n}/{total}" for word, n in row.outcomes.items()]


def _scaling(row: ComparisonRow) -> _Cell:
    share = row.scaling_efficiency
    return [f"{share:.0%}{_NOISE_MARKS[row.scaling_noise]}"] if share else []


def _cell(row: ComparisonRow, name: str) -> _Cell:
    figure, write = row.figures.get(name), _FIGURES[name].write
    if figure is None:
        return []
    lines = [write(figure.median)]
    if figure.runs > 1:
        ends = [write(figure.low), write(figure.high)]
        unit = " " + lines[0].split()[-1]
        if all(end.endswith(unit) for end in ends):
            ends = [end.removesuffix(unit) for end in ends]
        lines.append(f"({' to '.join(ends)})")
    if figure.difference is not None:
        lines.append(
            _change(figure, figure.difference, _FIGURES[name]) + _NOISE_MARKS[figure.noise]
        )
    return lines


def _change(figure: RowFigure, difference: float, column: _FigureColumn) -> str:
    base = figure.median - difference
    # A share of a slope that is about zero would mean nothing.
    if column.is_slope or base <= 0:
        return ("-" if difference < 0 else "+") + column.write(abs(difference))
    share = difference / base
    return f"{share:+.1%}" if abs(share) < 0.0995 else f"{share:+,.0%}"
