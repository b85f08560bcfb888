"""Reads workers that are replaced or pile up, and tells them from those that stay."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakrepro.analysis.readings.process_series import Source, total
from leakrepro.analysis.readings.reading import MIB, Reading, read
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Bar, find_trend
from leakrepro.probe.resources import LEAST_PAGE_GROWTH, in_use_estimate
from leakrepro.record.events import ClockDefined
from leakrepro.record.process import Process

# Fewer added workers than this are no pile-up.
_LEAST_PILE_UP = 2.5


def standing_workers(workers: list[Process], timeline: Timeline) -> list[Process]:
    """The workers that stay: alive at the end, and not just the last epoch's replacements."""
    lives = [(timeline.share_at(one.born), timeline.share_at(one.last_seen)) for one in workers]
    standing = []
    for worker, (born, seen) in zip(workers, lives):
        replaces_another = any(
            end <= born + 0.02 and end - start >= 0.6 * (seen - born) for start, end in lives
        )
        if born <= 0.6 and _lived_to_the_end(worker, timeline) and not replaces_another:
            standing.append(worker)
    return standing


def _lived_to_the_end(worker: Process, timeline: Timeline) -> bool:
    # A loader's workers finish a few batches ahead of the rank.
    return timeline.share_at(worker.last_seen) >= 0.8


def read_replaced_workers(workers: list[Process], timeline: Timeline) -> Iterator[Remark]:
    rises = [rise for one in workers if (rise := _rise_while_fetching(one)) is not None]
    if rises and median(rises) >= MIB:
        rank, count = workers[0].rank, len(rises)
        yield Remark("sawtooth/workers", rank, "worker", "host", workers=count, rise=median(rises))


def _rise_while_fetching(worker: Process) -> float | None:
    journal = worker.inside
    if journal is None or not journal.events(ClockDefined):
        return None
    values = total(journal, in_use_estimate(journal.columns))[journal.column("clock") > 0]
    # The first batch pays for lazy set-up.
    rise = values[-1] - values[2] if len(values) > 3 else np.nan
    return None if np.isnan(rise) else float(rise)


def read_pile_up(workers: list[Process], timeline: Timeline, bar: Bar) -> Iterator[Reading]:
    """Finds workers that are started again and again, and never end."""
    if len(workers) < _LEAST_PILE_UP:
        return
    times = timeline.times
    count, memory = np.zeros(len(times)), np.zeros(len(times))
    for worker in workers:
        alive = (times >= worker.born) & (times <= worker.last_seen)
        count += alive
        if worker.outside and "uss" in worker.outside.columns:
            uss = worker.outside.column("uss")
            memory += alive * np.nanmedian(uss)
    crowd = find_trend(Series(timeline.positions, count), Bar(0, _LEAST_PILE_UP))
    if crowd and crowd.leaks:
        source = Source("worker", workers, timeline)
        page_bar = Bar(bar.slope, LEAST_PAGE_GROWTH)
        reading = read(source, "host", "USS", Series(timeline.positions, memory), page_bar)
        if reading and reading.trend.leaks:
            yield replace(reading, cause="workers-pile-up")
