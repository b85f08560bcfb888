"""Shows a run as it goes: a live table in a terminal, plain lines elsewhere."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from leakrepro import units
from leakrepro.analysis.readings.process_series import total
from leakrepro.analysis.trends.slope import fit_line
from leakrepro.analysis.trends.timeline import make_timeline
from leakrepro.probe.resources import ANONYMOUS_RSS, GPU_ALLOCATED, HEAP, sees_malloc
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.live import LiveRanks
from leakrepro.report.live.job_output import OutputFollower

MAX_RANKS = 16
_LIVE_SECONDS = 0.5
_FIRST_LINE_SECONDS = 5.0
_LONGEST_SILENCE_SECONDS = 60.0


class Progress:
    def __init__(self, console: Console, show_output: bool) -> None:
        self._console = console
        self._output = OutputFollower(console) if show_output else None
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._started = monotonic()
        self._due = self._started + (0 if console.is_interactive else _FIRST_LINE_SECONDS)

    def __call__(self, folder: Path, ranks: LiveRanks) -> None:
        if self._output:
            self._output.follow(folder)
        now = monotonic()
        if now < self._due:
            return
        elapsed = now - self._started
        rows = [(str(rank), *_state(ranks, rank)) for rank in list(ranks.journals)[:MAX_RANKS]]
        if self._console.is_interactive:
            self._due = now + _LIVE_SECONDS
            self._live.start()
            self._live.update(_table(rows, elapsed), refresh=True)
            return
        self._due = now + min(elapsed, _LONGEST_SILENCE_SECONDS)
        for rank, step, memory, slope in rows:
            line = f"[{elapsed:.0f} s] rank {rank}: step {step}, {memory}, slope {slope}"
            self._console.print(Text(line), soft_wrap=True)

    def close(self) -> None:
        if self._output:
            self._output.finish()
        self._live.stop()


def _table(rows: list[tuple[str, str, str, str]], elapsed: float) -> Table:
    title = (
        f"{'Running' if rows else 'Starting'}, {elapsed:.0f} s. Ctrl-C gives the verdict so far."
    )
    table = Table(box=None, title=title, title_justify="left", header_style="dim", min_width=56)
    for heading in ("rank", "step", "memory", "current slope"):
        table.add_column(heading)
    for row in rows:
        table.add_row(*row)
    return table


def _state(ranks: LiveRanks, rank: int) -> tuple[str, str, str]:
    journal = ranks.journals[rank]
    host = sum(journal.latest(name) or 0 for name in ANONYMOUS_RSS.counters)
    memory = f"host {units.size(host)}" if host else "host -"
    slope = _slope(journal, (HEAP if sees_malloc(journal.columns) else ANONYMOUS_RSS).counters)
    on_gpu = GPU_ALLOCATED.columns_in(journal.columns)
    if on_gpu:
        memory += f", GPU {units.size(sum(journal.latest(name) or 0 for name in on_gpu))}"
        slope += f", GPU {_slope(journal, on_gpu)}"
    return f"{ranks.steps(rank):,}", memory, slope


def _slope(journal: JournalReader, names: Iterable[str]) -> str:
    timeline = make_timeline(journal, None, None)
    if not timeline.is_long_enough:
        return "-"
    series = timeline.series(journal, total(journal, names))
    line = fit_line(series.since(series.at_share(0.5))) if len(series) else None
    return f"{units.size(line.slope)}/{'step' if timeline.has_steps else 's'}" if line else "-"
