"""Reads workers that are replaced or pile up, and tells them from those that stay."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakrepro.analysis.readings.process_series import Source, total
from leakrepro.analysis.readings.reading import MIB, Reading, read_growth
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.thresholds import LEAST_PILE_UP, STANDING_FROM, STANDING_UNTIL
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Bar, find_growth
from leakrepro.probe.recording.recorder import LONGEST_GAP_SECONDS
from leakrepro.probe.resources import LEAST_PAGE_GROWTH, in_use_estimate
from leakrepro.record.events import ClockDefined, Gone
from leakrepro.record.process import Process
from leakrepro.record.run import Rank


def standing_workers(workers: list[Process], timeline: Timeline) -> list[Process]:
    """The workers that stay: alive at the end, and not just the last epoch's replacements."""
    lives = [(timeline.share_at(one.born), timeline.share_at(one.last_seen)) for one in workers]
    standing = []
    for worker, (born, seen) in zip(workers, lives):
        replaces_another = any(
            end <= born + 0.02 and end - start >= 0.6 * (seen - born) for start, end in lives
        )
        if born <= STANDING_FROM and _lived_to_the_end(worker, timeline) and not replaces_another:
            standing.append(worker)
    return standing


def _lived_to_the_end(worker: Process, timeline: Timeline) -> bool:
    return timeline.share_at(worker.last_seen) >= STANDING_UNTIL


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


def read_pile_up(rank: Rank, timeline: Timeline, bar: Bar) -> Iterator[Reading]:
    """Finds workers that are started again and again, and never end."""
    crowd_bar = Bar(0, LEAST_PILE_UP, jump=math.inf)  # each loader adds its workers in a jump
    page_bar = Bar(bar.slope, LEAST_PAGE_GROWTH)
    for count, memory in (_children(rank, timeline), _descendants(rank.workers, timeline)):
        if find_growth(count, crowd_bar):
            source = Source("worker", rank.workers or [Process(rank.number, 0)], timeline)
            if reading := read_growth(source, "host", "USS", memory, page_bar):
                yield replace(reading, cause="workers-pile-up")
                return


def _children(rank: Rank, timeline: Timeline) -> tuple[Series, Series]:
    """Their number and memory by the rank's own count, which misses none in a quick loop."""
    own = Source("main", [rank.main], timeline)
    count = own.series("children")
    if not len(count) or np.ptp(count.y) < LEAST_PILE_UP:
        return count, count
    anon = own.series("child_anon").y
    sizes = list(filter(None, map(_usual_size, rank.workers)))
    # The sampler sees only the children that last, which may be far larger than those that pile up.
    size = min(median(sizes) if sizes else math.inf, median(anon) if len(anon) else 0)
    return count, Series(count.x, count.y * size)


def _descendants(workers: list[Process], timeline: Timeline) -> tuple[Series, Series]:
    """Their number and memory as the sampler found them, whichever process started them."""
    times = timeline.times
    count, memory = np.zeros(len(times)), np.zeros(len(times))
    for worker in workers if len(workers) > LEAST_PILE_UP else ():
        gone = worker.last(Gone)
        last_alive = gone.last_alive if gone else worker.last_seen + LONGEST_GAP_SECONDS
        alive = (times >= worker.born) & (times <= last_alive)
        count += alive
        memory += alive * _usual_size(worker)
    return Series(timeline.positions, count), Series(timeline.positions, memory)


def _usual_size(worker: Process) -> float:
    is_known = worker.outside and worker.outside.latest("uss") is not None
    return float(np.nanmedian(worker.outside.column("uss"))) if worker.outside and is_known else 0.0
