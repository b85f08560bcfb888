"""Finds the growth that is no leak but is large enough to be worth a note."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis.readings.process_series import total
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Bar, Shape, find_growth
from leakrepro.probe.recording.journal import TIMER
from leakrepro.probe.resources import ANONYMOUS_RSS, MIB, RESOURCES
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.run import Rank

# Nobody wonders about less than this.
_NOTEWORTHY_COUNT = 8.0
_NOTEWORTHY_BYTES = MIB
_NOTEWORTHY_SMALL_SLOPE = 8.0
_NOTEWORTHY_MACHINE_RISE = 32 * MIB
NOTED_SHAPES = (Shape.WARM_UP, Shape.PLATEAU, Shape.ONE_STEP, Shape.SPIKE, Shape.SAWTOOTH)


def shape_note(reading: Reading) -> Remark | None:
    """A note on a series that does not leak, if it moved enough. Its kind is the series' shape."""
    trend, line = reading.trend, reading.trend.line
    unit, is_count = reading.source.timeline.unit, RESOURCES[reading.resource].is_count
    if trend.shape is Shape.SMALL and not is_count and line.slope >= _NOTEWORTHY_SMALL_SLOPE:
        is_slow = line.slope - line.margin < reading.bar.slope
        return reading.remark(
            "small/slope" if is_slow else "small/total", slope=line.slope, unit=unit
        )
    least = _NOTEWORTHY_COUNT if is_count else _NOTEWORTHY_BYTES
    if trend.shape not in NOTED_SHAPES or (trend.size or 0) < least:
        return None
    at, period = trend.at or 0, trend.period or 0
    return reading.remark(trend.shape.value, size=trend.size, at=at, period=period, unit=unit)


def page_cache_note(machine: JournalReader, timeline: Timeline) -> Iterator[Remark]:
    cache = timeline.series(machine, machine.column("page_cache"))
    if len(cache) and (rise := float(cache.y[-1] - cache.y[0])) >= _NOTEWORTHY_MACHINE_RISE:
        yield Remark("page-cache", resource="host", rise=rise)


def shm_note(machine: JournalReader, timeline: Timeline) -> Iterator[Remark]:
    """A steady rise of all of /dev/shm, for a node on which no process showed one."""
    used = timeline.series(machine, machine.column("shm.total") - machine.column("shm.free"))
    trend = find_growth(used, Bar(0, _NOTEWORTHY_MACHINE_RISE))
    if trend and trend.is_sustained:
        yield Remark("shm-unattributed", resource="shm", rise=trend.line.growth)


def after_last_step_note(rank: Rank, timeline: Timeline) -> Iterator[Remark]:
    journal, counted = rank.journal, timeline.counted
    times, anon = journal.column("time"), total(journal, ANONYMOUS_RSS.counters)
    later = (journal.column("clock") == TIMER) & (times > timeline.times[-1])
    if not timeline.has_steps or later.sum() < 3 or np.isnan(anon[later]).any():
        return
    rise = float(anon[later][-1] - anon[later][0])
    if rise >= _NOTEWORTHY_MACHINE_RISE:
        yield Remark("after-last-step", rank.number, "main", "host", rise=rise, counted=counted)
