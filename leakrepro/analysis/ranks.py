"""Analyses each rank on its own: its series, their trends, and what explains them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from leakrepro.analysis.caveats import advice, harmless_growth
from leakrepro.analysis.caveats.limitations import inspection_notes
from leakrepro.analysis.caveats.slowdown import slowdown_notes
from leakrepro.analysis.findings import room_left
from leakrepro.analysis.readings.flight_recorder import as_recorder_fill
from leakrepro.analysis.readings.gpu import read_gpu
from leakrepro.analysis.readings.gpu_host_overhead import as_gpu_bookkeeping
from leakrepro.analysis.readings.host import may_be_young_garbage, read_host
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import MIB, Reading
from leakrepro.analysis.readings.workers import (
    read_pile_up,
    read_replaced_workers,
    standing_workers,
)
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.explain import Explanation, explain
from leakrepro.analysis.trends.timeline import Timeline, rank_timeline
from leakrepro.analysis.trends.trend import Bar, Shape
from leakrepro.analysis.usage import peaks
from leakrepro.record.events import Stop
from leakrepro.record.roles import is_trainer
from leakrepro.record.run import Rank, Run


@dataclass
class RankResult:
    """What the analysis found in one rank and its workers."""

    rank: Rank
    timeline: Timeline
    host_levels: peaks.Levels
    gpu_levels: peaks.Levels
    readings: list[Reading] = field(default_factory=list)
    leaks: list[Explanation] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    doubts: list[Remark] = field(default_factory=list)

    @property
    def bar(self) -> Bar:
        # Samples taken by time catch a step's passing allocations, so they must show more.
        threshold = self.rank.node.journal.header.threshold
        return Bar(threshold, 0 if self.timeline.has_steps else MIB)


def read_ranks(run: Run) -> list[RankResult]:
    """One result for each rank. Of a rank that was restarted, the life that shows the most."""
    return [_most_informative([*rank.earlier, rank]) for rank in run.ranks]


def _most_informative(lives: list[Rank]) -> RankResult:
    if not any(is_trainer(life.main) for life in lives):
        # Of a shell script's programs, none of which is known to train.
        return _read_rank(max(lives, key=lambda life: life.main.last_seen - life.main.born))
    # A restart often follows a leak, and may be too young to show it again.
    results = [_read_rank(life) for life in reversed(lives)]
    return max(results, key=lambda one: (bool(one.leaks), bool(one.readings), not one.doubts))


def _read_rank(rank: Rank) -> RankResult:
    step_at = rank.node.journal.header.step_at
    timeline = rank_timeline(rank)
    levels = peaks.host_levels(rank, timeline), peaks.gpu_levels(rank, timeline)
    result = RankResult(rank, timeline, *levels)
    line_never_ran = step_at and not timeline.has_steps
    if timeline.is_long_enough and not line_never_ran:
        seen = list(_observations(rank, timeline, result.bar))
        readings = [one for one in seen if isinstance(one, Reading)]
        # A leak on the GPU may explain some of the host's growth.
        for reading in sorted(readings, key=lambda one: one.resource != "gpu"):
            _add_reading(reading, result)
        result.readings.sort(key=lambda one: (one.source.kind != "main", one.resource == "gpu"))
        result.notes += [one for one in seen if isinstance(one, Remark)]
    result.notes += peaks.peak_notes(rank, timeline, result.host_levels)
    result.notes += slowdown_notes(rank, timeline)
    if not any((r.source.kind, r.resource) == ("main", "host") for r in result.readings):
        result.doubts.append(advice.for_short_run(rank.number, timeline, step_at))
    elif not result.leaks and _was_stopped_without_steps(rank, timeline):
        result.doubts.append(Remark("before-any-step", rank.number))
    if timeline.misses_turns:
        unwatched = Remark("not-measured/loops", rank.number, "main")
        result.notes.append(unwatched)
        result.doubts += [] if result.leaks or result.doubts else [unwatched]
    return result


def _was_stopped_without_steps(rank: Rank, timeline: Timeline) -> bool:
    """Whether it was stopped before any step, and so may have been loading or stuck all along."""
    return bool(rank.main.inside and rank.node.last(Stop) and not timeline.has_steps)


def _add_reading(reading: Reading, result: RankResult) -> None:
    """Adds a reading to the result: as a leak, a doubt, a note, or just a series."""
    node = result.rank.node
    was_rising = reading.trend.may_leak
    if was_rising:
        _, free = room_left(node.machine, reading) or (None, math.inf)
        explanation = explain(reading, result.rank.main, free, node.journal.header.cwd)
        reading = explanation.reading
        result.notes += explanation.notes
        if excused := as_recorder_fill(explanation) or as_gpu_bookkeeping(
            explanation, result.leaks
        ):
            reading, why = excused
            result.notes.append(why)
        if reading.trend.leaks and (doubt := _doubt(explanation, result)):
            unsettled = replace(reading.trend, shape=Shape.UNSETTLED)
            result.readings.append(replace(reading, trend=unsettled))
            result.doubts.append(doubt)
            return
        if reading.trend.leaks:
            result.leaks.append(explanation)
            if node.journal.header.inspect:
                result.notes += inspection_notes(explanation)
    result.readings.append(reading)
    if reading.trend.is_open:
        result.doubts.append(advice.for_open_reading(reading))
    elif not was_rising and (note := harmless_growth.shape_note(reading)):
        result.notes.append(note)


def _doubt(explanation: Explanation, result: RankResult) -> Remark | None:
    """Why a rise that has the shape of a leak may yet be none."""
    reading = explanation.reading
    if where := result.timeline.unproven_loop:
        return reading.remark("unproven-loop", signal=reading.signal, where=where)
    lacks_a_holder = result.rank.node.journal.header.inspect and not explanation.suspects
    if lacks_a_holder and may_be_young_garbage(reading):
        return advice.for_young_garbage(reading)
    return None


def _observations(rank: Rank, timeline: Timeline, bar: Bar) -> Iterator[Reading | Remark]:
    standing = standing_workers(rank.workers, timeline)
    piled_up = list(read_pile_up(rank.workers, timeline, bar))
    sources = [Source("main", [rank.main], timeline)]
    if standing and not piled_up:
        sources.append(Source("worker", standing, timeline))
    for source in sources:
        yield from read_host(source, bar)
        yield from read_gpu(source, bar)
    yield from piled_up
    staying = set(map(id, standing))
    yield from read_replaced_workers([w for w in rank.workers if id(w) not in staying], timeline)
    yield from harmless_growth.other_loop_notes(rank, timeline, bar)
    yield from harmless_growth.after_last_step_note(rank, timeline)
