"""Finds steps that get slower while memory grows, swap fills or pages are read back from disk."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis.readings.reading import MIB
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.usage.peaks import resident
from leakrepro.record.journal_reader import JournalReader, ProcessJournal
from leakrepro.record.run import Rank
from leakrepro.record.samples import Array

# The first of these equal parts of the run is warm-up.
_PARTS = 5
_LEAST_SAMPLES_A_PART = 6
_LEAST_FACTOR = 1.5
# A busy machine alone changes shorter steps by as much.
_LEAST_LENGTHENING_SECONDS = 0.005
_LEAST_RISE = 16 * MIB
_LEAST_FAULTS = 100


def slowdown_notes(rank: Rank, timeline: Timeline) -> Iterator[Remark]:
    if not timeline.has_steps or len(timeline.times) < 2:
        return
    seconds = np.diff(timeline.times) / np.maximum(np.diff(timeline.positions), 1)
    part = np.ceil(timeline.positions[1:] / timeline.positions[-1] * _PARTS)
    parts = [seconds[part == number] for number in range(2, _PARTS + 1)]
    if min(map(len, parts)) < _LEAST_SAMPLES_A_PART:
        return
    first, *middle, last = (median(one) for one in parts)
    has_slowed = last >= max(_LEAST_FACTOR * first, first + _LEAST_LENGTHENING_SECONDS)
    if not has_slowed or not all(0.8 * first <= one <= 1.2 * last for one in middle):
        return

    journals = [process.journals[0] for process in (rank.main, *rank.workers)]

    def rise(values: list[Array], since: float = 1 / _PARTS, until: float = 1) -> float:
        return sum(_rise(timeline, *pair, since, until) for pair in zip(journals, values))

    memory = rise(
        [resident(journal) for journal in journals[:1]] + _if_standing(timeline, journals[1:])
    )
    swap = rise([journal.column("swap") for journal in journals])
    faults = [journal.column("major_faults") for journal in journals]
    early_faults, late_faults = rise(faults, until=2 / _PARTS), rise(faults, 1 - 1 / _PARTS)
    causes = [Remark("slowed-by/memory", rise=memory)] if memory >= _LEAST_RISE else []
    if swap >= _LEAST_RISE:
        causes.append(Remark("slowed-by/swap", rise=swap))
    if late_faults >= 2 * early_faults + _LEAST_FAULTS:
        causes.append(Remark("slowed-by/faults", early=early_faults, late=late_faults))
    if causes:
        yield Remark("slowdown", rank.number, "main", first=first, last=last, causes=causes)


def _if_standing(timeline: Timeline, workers: list[ProcessJournal]) -> list[Array]:
    """Each worker's RSS, or zero for one that was replaced and so gave its memory back."""
    lasted = [timeline.share_at(journal.latest("time") or 0) >= 0.8 for journal in workers]
    return [resident(journal) * has_lasted for journal, has_lasted in zip(workers, lasted)]


def _rise(
    timeline: Timeline, journal: JournalReader, values: Array, since: float, until: float
) -> float:
    series = timeline.series(journal, values)
    if not len(series):
        return 0.0
    before, after = np.interp(np.array([since, until]) * timeline.positions[-1], series.x, series.y)
    return float(after - before)
