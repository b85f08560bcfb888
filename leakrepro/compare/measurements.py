"""Measures each finished run for a comparison, and groups those that are repeats."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakrepro.analysis.results import Report
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.analysis.usage.peaks import resident
from leakrepro.compare.run_folders import find_jobs
from leakrepro.launch.run_header import TUNING_VARIABLES
from leakrepro.probe.resources import RESOURCES
from leakrepro.record.process import counted_clock
from leakrepro.record.run import Run, read_run
from leakrepro.report.build import build_report
from leakrepro.report.saved import refusing_damage
from leakrepro.report.sections.headlines import failure_line

_CURVE_POINTS = 200
_TUNING = (*TUNING_VARIABLES, "LD_PRELOAD")
# Bytes, at steps or at seconds.
_Curve = list[tuple[float, float]]


@dataclass(frozen=True)
class RunVariant:
    """What was run, apart from the number of ranks. A fact that was not recorded is empty."""

    target: str
    framework: str
    python: str
    args: str
    # Those that change how memory is used, as NAME=VALUE.
    variables: tuple[str, ...]


@dataclass(frozen=True)
class Measured:
    """What a comparison keeps of one run."""

    folder: Path
    variant: RunVariant
    nproc: int
    # The kind of its failure, or that it was interrupted, or else its verdict.
    outcome: str
    failure: str | None
    # What its steps are, in words, and whether they are a loop's iterations.
    counted: str | None
    counts_a_loop: bool
    inspected: bool
    figures: dict[str, float]
    # Of the rank, the worker and the GPU that rose highest.
    curves: dict[str, _Curve]

    @property
    def is_whole(self) -> bool:
        return self.failure is None and self.outcome != "interrupted"


def read_groups(folders: Sequence[Path]) -> dict[tuple[Path, RunVariant, int], list[Measured]]:
    """Repeats, by the folder that they share, what was run, and the number of ranks."""
    groups: dict[tuple[Path, RunVariant, int], list[Measured]] = {}
    for job in find_jobs(folders):
        with refusing_damage(*job.folders):
            one = _measure(read_run(*job.folders))
        groups.setdefault((job.home, one.variant, one.nproc), []).append(one)
    return groups


def _measure(run: Run) -> Measured:
    report = build_report(run)
    ending = "interrupted" if report.stopped_by == "interrupt" else report.verdict
    return Measured(
        folder=run.folder,
        variant=_variant(run, report),
        nproc=len(report.ranks) + len(report.missing_ranks),
        outcome=report.failure.kind if report.failure else ending,
        failure=failure_line(report.failure) if report.failure else None,
        counted=next((rank.counted for rank in report.ranks if rank.counted), None),
        counts_a_loop=_counts_a_loop(run),
        inspected=any(rank.main.snapshots for rank in run.ranks),
        figures={
            name: max(known) for name, values in _figures(report) if (known := _known(values))
        },
        curves=_curves(run),
    )


def _counts_a_loop(run: Run) -> bool:
    stepping = (rank for rank in run.ranks if rank_timeline(rank).has_steps)
    clock = next((counted_clock(rank.stepping_journal) for rank in stepping), None)
    return clock is not None and clock.source == "loop"


def _variant(run: Run, report: Report) -> RunVariant:
    launch = run.node.header.launch
    version = launch.packages.get(report.framework, "")
    python, environment = launch.python, launch.environment
    return RunVariant(
        target=report.target,
        framework=f"{report.framework} {version}".strip(),
        python=min(python, os.path.relpath(python), key=len) if python else "",
        args=shlex.join(launch.args),
        variables=tuple(f"{name}={environment[name]}" for name in _TUNING if name in environment),
    )


def _figures(report: Report) -> Iterator[tuple[str, Iterable[float | None]]]:
    """Each rank's values. The largest counts, since a job ends when its worst rank does."""
    ranks = report.ranks
    for name, resource in (("slope", "host"), ("gpu_slope", "gpu")):
        rows = [(rank, row) for rank in ranks for row in rank.series if row.resource == resource]
        yield name, [row.slope for rank, row in rows if rank.steps]
        yield f"{name}_per_second", [row.slope for rank, row in rows if not rank.steps]
    for name in (
        "steady_rss",
        "peak_rss",
        "worker_peak_rss",
        "gpu_steady",
        "gpu_peak",
        "step_seconds",
    ):
        yield name, [getattr(rank, name) for rank in ranks]


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _curves(run: Run) -> dict[str, _Curve]:
    found: dict[str, list[_Curve]] = {"host": [], "worker": [], "gpu": []}
    for rank in run.ranks:
        journal, timeline = rank.journal, rank_timeline(rank)
        columns = [("host", journal, resident(journal))]
        columns += [("worker", w.journals[0], resident(w.journals[0])) for w in rank.workers]
        on_gpu = (name for name in journal.columns if name.endswith(RESOURCES["gpu"].counters))
        columns += [("gpu", journal, journal.column(name)) for name in on_gpu]
        for kind, source, values in columns if len(timeline.times) else []:
            if len(series := timeline.series(source, values)):
                found[kind].append(_thinned(series))
    return {
        kind: max(curves, key=lambda curve: max(y for _, y in curve))
        for kind, curves in found.items()
        if curves
    }


def _thinned(series: Series) -> _Curve:
    """The highest point of each stretch, so that no spike is lost."""
    parts = np.array_split(np.arange(len(series)), min(len(series), _CURVE_POINTS))
    tops = (part[np.argmax(series.y[part])] for part in parts)
    return [(round(float(series.x[top]), 3), float(series.y[top])) for top in tops]
