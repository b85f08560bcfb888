"""Chooses a run's plots, and fills them from the same readings that the analysis judged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leakrepro import units
from leakrepro.analysis.findings import room_left
from leakrepro.analysis.ranks import RankResult
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.results import Failure
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.usage.peaks import resident
from leakrepro.probe import resources
from leakrepro.probe.resources import ANONYMOUS_RSS, RESOURCES, RSS
from leakrepro.record.journal_reader import JournalReader
from leakrepro.report.charts import all_ranks
from leakrepro.report.charts.export import COLOURS, RED
from leakrepro.report.charts.plot import Curve, Plot

MAX_RANKS = 12
# A limit further above the samples than this would flatten them, and is only named.
_LIMIT_IN_VIEW = 4


@dataclass(frozen=True)
class RankPlots:
    number: int
    summary: str
    leaks: bool
    # Each row pairs a judged series with the counters behind it. Step time is the last.
    rows: list[list[Plot]]


@dataclass(frozen=True)
class RunPlots:
    overviews: list[Plot]
    # All ranks if they are few, else the outliers and one of each band. The worst is the first.
    ranks: list[RankPlots]
    machine: Plot | None
    victim: Plot | None

    def digest(self) -> list[Plot]:
        """The few plots for a single picture: the leak, and the counters that confirm it."""
        counters = [row[-1] for rank in self.ranks[:1] for row in rank.rows[:1]]
        return [*filter(None, [self.victim]), *self.overviews[:2], *counters]


def plot_ranks(results: list[RankResult], failure: Failure | None = None) -> RunPlots:
    victim = _victim(results, failure) if failure and failure.memory else None
    failed = failure.rank if failure else None
    results = sorted(
        (one for one in results if one.timeline.positions.size > 1),
        key=lambda one: (not one.leaks, one.rank.number != failed, one.rank.number),
    )
    groups = all_ranks.by_subject(reading for one in results for reading in one.readings)
    if len(results) > MAX_RANKS:
        parts = [all_ranks.split(group, leaks) for group in groups for leaks in (True, False)]
        telling = {all_ranks.rank_of(one) for odd, crowd in parts for one in odd + crowd[:1]}
        results = [one for one in results if one.rank.number in (*telling, failed)] or results[:1]
    return RunPlots(
        [all_ranks.overview(group) for group in groups],
        [_rank_plots(result) for result in results[:MAX_RANKS]],
        _machine(results[0]) if results else None,
        victim,
    )


def _rank_plots(result: RankResult) -> RankPlots:
    rank, timeline = result.rank, result.timeline
    readings = [one for group in all_ranks.by_subject(result.readings) for one in group]
    rows = [[_judged(reading), *_counters(rank.node.machine, reading)] for reading in readings]
    if not readings:  # too short to be judged, as when it died in its first steps
        rows.append(list(_host(Source("main", [rank.main], timeline), None, None)))
    if rank.workers and not any(reading.source.kind == "worker" for reading in readings):
        rows.append(list(_replaced_workers(result)))
    if timeline.has_steps:
        seconds = np.diff(timeline.times) / np.maximum(np.diff(timeline.positions), 1)
        curve = Curve("step time", Series.of(timeline.positions[1:], seconds), COLOURS[5])
        subtitle = "pauses for inspection included" if rank.main.snapshots else ""
        rows.append([Plot("Step time", subtitle, "step", [curve], quantity="seconds", height=90)])
    states = [f"{all_ranks.subject(one)}: {_state(one)}" for one in readings]
    summary = "; ".join(dict.fromkeys(states)) or "too short to judge"
    return RankPlots(rank.number, summary, bool(result.leaks), [row for row in rows if row])


def _state(reading: Reading) -> str:
    shape = reading.shape.value
    return f"{shape}, {all_ranks.slope_of(reading)}" if reading.leaks else shape


def _judged(reading: Reading) -> Plot:
    series, trend = reading.series, reading.trend
    fit = all_ranks.fit(reading)
    low, high = min(series.y.min(), fit.y.min()), max(series.y.max(), fit.y.max())
    curves = [
        Curve(reading.signal, series, RED if reading.leaks else COLOURS[0]),
        Curve(f"fit: {all_ranks.slope_of(reading)}", fit),
    ]
    return Plot(
        all_ranks.subject(reading),
        ", ".join(filter(None, [reading.shape.value, reading.cause, reading.device])),
        all_ranks.x_title(reading),
        curves,
        quantity=all_ranks.quantity(reading),
        warm_up=trend.line.start,
        span=(low, max(high, low + all_ranks.least_height(reading))),
    )


def _counters(machine: JournalReader | None, reading: Reading) -> Iterator[Plot]:
    source, start = reading.source, reading.trend.line.start
    limit, _ = room_left(machine, reading) or (None, None)
    if reading.resource in ("host", "shm"):
        yield from _host(source, start, limit)
    elif reading.resource == "gpu":
        signals = (resources.GPU_ALLOCATED, resources.GPU_RESERVED, resources.GPU_DRIVER)
        wanted = {signal.name: signal.columns_in(source.columns) for signal in signals}
        yield from _counter_plot(source, wanted, start, limit)
    else:
        counters = {reading.signal: RESOURCES[reading.resource].counters}
        yield from _counter_plot(source, counters, start, limit, all_ranks.quantity(reading))


def _host(source: Source, warm_up: float | None, limit: float | None) -> Iterator[Plot]:
    heap = "heap" if resources.sees_malloc(source.columns) else "Python heap"
    in_use = resources.heap_signal(source.columns).counters
    wanted: dict[str, Sequence[str]] = {heap: in_use, "RSS": RSS, "cache (mapped files)": ["file"]}
    if source.kind == "worker":
        wanted["USS"] = ["uss"]
    yield from _counter_plot(
        source, {**wanted, "shared": ["shm"], "swap": ["swap"]}, warm_up, limit
    )


def _counter_plot(
    source: Source,
    columns: Mapping[str, Sequence[str]],
    warm_up: float | None,
    limit: float | None,
    quantity: str = "bytes",
) -> Iterator[Plot]:
    sums = {name: source.series(*names) for name, names in columns.items() if names}
    top = max((series.y.max() for series in sums.values() if len(series)), default=0)
    curves = [
        Curve(name, series, colour)
        for (name, series), colour in zip(sums.items(), COLOURS)
        if len(series) > 1 and series.y.max() > top / 1000
    ]
    if not curves:
        return
    whose = f"{len(source.processes)} workers, summed" if len(source.processes) > 1 else None
    amount = units.size if quantity == "bytes" else units.number
    in_view = limit is not None and limit <= _LIMIT_IN_VIEW * top
    named = limit and f"limit {amount(limit)}" + ("" if in_view else ", far above")
    yield Plot(
        f"Counters of rank {source.processes[0].rank}"
        + ("'s workers" if source.kind == "worker" else ""),
        "; ".join(part for part in (whose, named) if part),
        "step" if source.timeline.has_steps else "seconds",
        curves,
        quantity=quantity,
        warm_up=warm_up,
        limit=limit if in_view else None,
    )


def _replaced_workers(result: RankResult) -> Iterator[Plot]:
    """The summed memory of short-lived workers, each counted only while it lives."""
    timeline = result.timeline
    total = np.zeros(len(timeline.positions))
    for worker in result.rank.workers:
        series = Source("worker", [worker], timeline).series(*ANONYMOUS_RSS.counters)
        if len(series):
            total += np.interp(timeline.positions, series.x, series.y, left=0, right=0)
    if total.any():
        curve = Curve(ANONYMOUS_RSS.name, Series.of(timeline.positions, total), COLOURS[1])
        subtitle = f"{len(result.rank.workers)} that came and went, summed while alive"
        yield Plot("Workers", subtitle, "step" if timeline.has_steps else "seconds", [curve])


def _victim(results: list[RankResult], failure: Failure) -> Plot | None:
    """The failed process's RSS by time, since what kills it often comes between two steps."""
    ranks = (one.rank for one in results if one.rank.number == failure.rank)
    team = (process for rank in ranks for process in (rank.main, *rank.workers))
    process = next((one for one in team if one.pid == failure.pid), None)
    if process is None:
        return None
    times = np.concatenate([journal.column("time") for journal in process.journals]) - process.born
    rss = np.concatenate([resident(journal) for journal in process.journals])
    order = np.argsort(times)
    series = Series.of(times[order], rss[order])
    who = f"{'A worker of rank' if failure.process == 'worker' else 'Rank'} {failure.rank}"
    curves = [Curve("RSS", series, RED)]
    return Plot(f"{who}, until it failed", "", "seconds", curves) if len(series) > 1 else None


def _machine(result: RankResult) -> Plot | None:
    journal, timeline = result.rank.node.machine, result.timeline
    limit = journal.latest("host.total") if journal else None
    if not journal or not limit:
        return None
    used = timeline.series(journal, journal.column("host.total") - journal.column("host.free"))
    cache = timeline.series(journal, journal.column("page_cache"))
    if len(used) < 2:
        return None
    return Plot(
        f"The machine of rank {result.rank.number}",
        f"every process on it; limit {units.size(limit)}",
        "step" if timeline.has_steps else "seconds",
        [Curve("in use, without cache", used, COLOURS[0]), Curve("page cache", cache, COLOURS[2])],
        limit=limit,
        height=140,
    )
