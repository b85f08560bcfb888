"""Reads the phases of a program that lie before or after its counted steps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.readings.gpu import read_gpu
from leakrepro.analysis.readings.host import read_host
from leakrepro.analysis.readings.process_series import Source, total
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.readings.workers import read_pile_up, standing_workers
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import Timeline, final_phase, is_running
from leakrepro.analysis.trends.trend import Bar, find_growth
from leakrepro.analysis.verdict import Evidence
from leakrepro.probe.resources import in_use_estimate
from leakrepro.record.events import ClockDefined, Counting, Stop
from leakrepro.record.run import Rank


def read_final_phase(rank: Rank, timeline: Timeline, bar: Bar) -> Iterator[Reading]:
    """What rises after the last step, by time."""
    phase = final_phase(rank, timeline)
    if phase is None:
        return
    stop = rank.node.last(Stop)
    evidence = [] if phase.is_long_enough else [Evidence.BRIEF]
    if is_running(rank) or (stop and not stop.limit):
        evidence.append(Evidence.PHASE_UNFINISHED)
    least = thresholds.LEAST_GROWTH_IN_A_BRIEF_PHASE
    least = thresholds.LEAST_GROWTH_IN_A_PHASE if phase.is_long_enough else least
    process = next(one for one in (rank.main, *rank.workers) if phase.journal in one.journals)
    source = Source("main" if process is rank.main else "worker", [process], phase)
    phase_bar = Bar(bar.slope, least, least)
    readings = [*read_host(source, phase_bar), *read_gpu(source, phase_bar)]
    piled_up = list(read_pile_up(rank, phase, phase_bar))
    workers = [one for one in standing_workers(rank.workers, phase) if one is not process]
    if workers and not piled_up:
        readings += read_host(Source("worker", workers, phase), phase_bar)
    for seen in (*readings, *piled_up):
        if isinstance(seen, Reading) and seen.may_leak:
            yield seen.given(*evidence)


def read_other_loops(
    rank: Rank, timeline: Timeline, bar: Bar
) -> Iterator[tuple[Remark, float, bool]]:
    """For each uncounted loop that grew: a note, its growth, and whether it may be the main one."""
    journal = rank.journal
    in_use = total(journal, in_use_estimate(journal.columns))
    for clock in journal.events(ClockDefined):
        if clock.id == timeline.clock or not clock.where:
            continue
        rows = journal.column("clock") == clock.id
        series = Series.of(journal.column("step")[rows], in_use[rows])
        times = journal.column("time")[rows]
        if np.any((times > timeline.times[0]) & (times < timeline.times[-1])):
            continue
        trend = find_growth(series, Bar(bar.slope, thresholds.LEAST_GROWTH_IN_A_PHASE))
        if trend and trend.is_sustained:
            slope = trend.line.slope
            note = Remark("other-loop", rank.number, "main", "host", slope=slope, where=clock.where)
            # By the usual turn, since an inspection may have held up a quick loop.
            seconds = series.span * np.median(
                np.diff(times) / np.diff(journal.column("step")[rows]).clip(1)
            )
            is_longer = seconds > timeline.positions[-1] * timeline.seconds_each(0)
            yield (
                note,
                series.rise_since(series.start),
                bool(is_longer and _is_only_a_guess(timeline)),
            )


def _is_only_a_guess(timeline: Timeline) -> bool:
    """Whether the counted loop was chosen for coming last, and not for training a model."""
    counting = timeline.journal.last(Counting)
    is_a_loop = timeline.counted is not None and timeline.counted.key == "counted/loop"
    return is_a_loop and counting is not None and counting.calls_model is False
