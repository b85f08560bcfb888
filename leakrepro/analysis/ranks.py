"""Analyses each rank on its own: its series, their trends, and what explains them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from leakrepro.analysis import thresholds
from leakrepro.analysis.account import account_of, unexplained_account
from leakrepro.analysis.caveats import advice, harmless_growth, record_gaps
from leakrepro.analysis.caveats.limitations import inspection_notes
from leakrepro.analysis.caveats.slowdown import slowdown_notes
from leakrepro.analysis.findings import room_left
from leakrepro.analysis.readings.flight_recorder import as_recorder_fill
from leakrepro.analysis.readings.gpu import read_gpu
from leakrepro.analysis.readings.gpu_host_overhead import as_gpu_bookkeeping
from leakrepro.analysis.readings.host import read_host
from leakrepro.analysis.readings.phases import read_final_phase, read_other_loops
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import HELD_OUTSIDE_THE_PROCESS, Reading
from leakrepro.analysis.readings.workers import (
    read_pile_up,
    read_replaced_workers,
    standing_workers,
)
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import Account
from leakrepro.analysis.suspects.explain import Explanation, explain
from leakrepro.analysis.trends.timeline import Timeline, rank_timeline
from leakrepro.analysis.trends.trend import Bar
from leakrepro.analysis.usage import peaks
from leakrepro.analysis.verdict import Evidence, Status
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
    accounts: list[Account] = field(default_factory=list)

    @property
    def bar(self) -> Bar:
        threshold = self.rank.node.journal.header.threshold
        return Bar(threshold, 0 if self.timeline.has_steps else thresholds.LEAST_GROWTH_BY_TIME)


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
        result.readings = _judge([one for one in seen if isinstance(one, Reading)], result)
        result.readings.sort(key=lambda one: (one.source.kind != "main", one.resource == "gpu"))
        result.notes += [one for one in seen if isinstance(one, Remark)]
        _judge_other_phases(result)
    result.notes += peaks.peak_notes(rank, timeline, result.host_levels)
    result.notes += slowdown_notes(rank, timeline)

    # The first doubt is the headline, so the most basic one comes first.
    gaps = list(record_gaps.cut_short(rank))
    not_begun = [] if result.leaks else list(record_gaps.before_the_work(rank, timeline))
    is_loading = any(doubt.key == "still-loading" for doubt in not_begun)
    if not any((r.source.kind, r.resource) == ("main", "host") for r in result.readings):
        gaps += not_begun if is_loading else [advice.for_short_run(rank.number, timeline, step_at)]
    elif is_loading or not result.doubts:
        gaps += not_begun
    result.doubts[:0] = gaps
    if timeline.misses_turns:
        unwatched = Remark("not-measured/loops", rank.number, "main")
        result.notes.append(unwatched)
        result.doubts += [] if result.leaks or result.doubts else [unwatched]
    return result


def _judge_other_phases(result: RankResult) -> None:
    rank, timeline = result.rank, result.timeline
    for remark, growth, may_be_the_main_loop in read_other_loops(rank, timeline, result.bar):
        result.notes.append(remark)
        if may_be_the_main_loop:
            result.doubts.append(remark)
            result.accounts.append(unexplained_account("host", growth))
    # A leak that goes on after the last step is no second one.
    leaking = {leak.reading.resource for leak in result.leaks}
    rising = list(read_final_phase(rank, timeline, result.bar))
    _judge([one for one in rising if one.resource not in leaking], result)
    if not rising:
        result.notes += harmless_growth.after_last_step_note(rank, timeline)


def _judge(readings: list[Reading], result: RankResult) -> list[Reading]:
    """Adds each resource's worst reading to the result, and returns those readings."""
    signals: dict[tuple[object, ...], list[Reading]] = {}
    # A leak on the GPU may explain some of the host's growth.
    for one in sorted(readings, key=lambda one: one.resource != "gpu"):
        # The driver's figure for a GPU is not another view of the allocator's.
        subject = (one.source.kind, one.resource, one.device, one.cause == "outside-allocator")
        signals.setdefault(subject, []).append(one)
    judged = []
    for alike in signals.values():
        worst = max((_with_evidence(one, result) for one in alike), key=_severity)
        _add(worst, result)
        judged.append(worst.reading)
    return judged


def _severity(explanation: Explanation) -> tuple[int, float, float]:
    reading = explanation.reading
    return reading.status.value, reading.trend.line.slope * reading.may_leak, reading.bar.growth


def _with_evidence(reading: Reading, result: RankResult) -> Explanation:
    """Adds what the snapshots, the framework and the course of the run say of a rise."""
    if not reading.may_leak:
        return Explanation(reading)
    node = result.rank.node
    _, free = room_left(node.machine, reading) or (None, math.inf)
    explanation = explain(reading, result.rank.main, free, node.journal.header.cwd)
    reading, notes = explanation.reading, explanation.notes
    if excused := as_recorder_fill(explanation) or as_gpu_bookkeeping(explanation, result.leaks):
        reading, notes = excused[0], [*notes, excused[1]]
    if reading.source.timeline.unproven_loop:
        reading = reading.given(Evidence.MAY_BE_SET_UP)
    is_small = reading.trend.line.growth < thresholds.MOST_YOUNG_GARBAGE
    if is_small and reading.resource == "host" and node.journal.header.inspect:
        reading = reading.given(Evidence.MAY_BE_GARBAGE)
    return replace(explanation, reading=reading, notes=notes)


def _add(explanation: Explanation, result: RankResult) -> None:
    reading = explanation.reading
    result.notes += explanation.notes
    result.accounts.append(account_of(explanation))
    if reading.status is Status.LEAK:
        result.leaks.append(explanation)
        is_inside = reading.cause not in HELD_OUTSIDE_THE_PROCESS
        if is_inside and result.rank.node.journal.header.inspect:
            result.notes += inspection_notes(explanation)
    elif reading.status is Status.OPEN:
        result.doubts.append(advice.for_open_reading(explanation))
    elif note := harmless_growth.shape_note(reading):
        result.notes.append(note)


def _observations(rank: Rank, timeline: Timeline, bar: Bar) -> Iterator[Reading | Remark]:
    standing = standing_workers(rank.workers, timeline)
    piled_up = list(read_pile_up(rank, timeline, bar))
    sources = [Source("main", [rank.main], timeline)]
    if standing and not any(one.leaks for one in piled_up):
        sources.append(Source("worker", standing, timeline))
    for source in sources:
        yield from read_host(source, bar)
        yield from read_gpu(source, bar)
    yield from piled_up
    staying = set(map(id, standing))
    yield from read_replaced_workers([w for w in rank.workers if id(w) not in staying], timeline)
