"""Finds the reasons why a rank's record cannot show that it is clean."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.timeline import Timeline, is_running
from leakrepro.record.events import End, Exit, Gone, Raised, Stop
from leakrepro.record.run import Rank


def cut_short(rank: Rank) -> Iterator[Remark]:
    """A doubt, if a process went on after its journal could no longer be written."""
    journals = [one.inside for one in (rank.main, *rank.workers) if one.inside]
    # The last line of a running job may be on its way.
    is_torn = not is_running(rank) and any(journal.is_torn for journal in journals)
    if is_torn or any(journal.damaged_lines for journal in journals) or _fell_silent(rank):
        yield Remark("record-cut", rank.number)


def _fell_silent(rank: Rank) -> bool:
    journal, gone, ending = rank.main.inside, rank.main.last(Gone), rank.node.last(Exit)
    if journal is None or journal.last(End) or journal.last(Raised) or rank.node.last(Stop):
        return False
    # Without the sampler's word, the command's end is the rank's only if nothing stood between.
    is_the_command = ending and ending.pid == rank.main.pid
    lived_until = gone.last_alive if gone else ending.time if ending and is_the_command else 0.0
    if is_running(rank) and rank.main.outside:
        lived_until = rank.main.outside.latest("time") or 0.0
    return lived_until - (journal.latest("time") or lived_until) > thresholds.MOST_SILENT_SECONDS


def before_the_work(rank: Rank, timeline: Timeline) -> Iterator[Remark]:
    """A doubt, if nothing shows that the job's work was seen at all."""
    if rank.main.inside is None or (timeline.has_steps and not timeline.unproven_loop):
        return
    if is_running(rank):
        yield Remark("still-loading", rank.number)
    elif timeline.unproven_loop:
        yield Remark("stopped-in-set-up", rank.number, where=timeline.unproven_loop)
    elif rank.node.last(Stop):
        yield Remark("before-any-step", rank.number)
    elif timeline.is_long_enough and not rank.workers and _only_waited(timeline):
        yield Remark("only-waited", rank.number)


def _only_waited(timeline: Timeline) -> bool:
    work = timeline.series(timeline.journal, timeline.journal.column("cpu_microseconds"))
    if not len(work):  # older folders lack the counter
        return False
    quarters = np.interp(np.linspace(work.start, work.end, 5), work.x, work.y)
    return bool(np.diff(quarters).min() < thresholds.LEAST_WORK_MICROSECONDS)
