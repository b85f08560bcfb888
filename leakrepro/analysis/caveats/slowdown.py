"""Steps that take ever longer while memory grows, swap fills or pages are read back from disk."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro import units
from leakrepro.analysis.readings.reading import MIB
from leakrepro.analysis.results import Note
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.usage.peaks import resident
from leakrepro.record.journal_reader import Array, JournalReader
from leakrepro.record.run import Rank

# The first of these equal parts of the run is warm-up.
_PARTS = 5
_LEAST_SAMPLES_A_PART = 6
_LEAST_FACTOR = 1.5
# A busy machine alone changes shorter steps by as much.
_LEAST_LENGTHENING_SECONDS = 0.005
_LEAST_RISE = 16 * MIB
_LEAST_FAULTS = 100


def slowdown_notes(rank: Rank, timeline: Timeline) -> Iterator[Note]:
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

    tracks = [process.tracks[0] for process in (rank.main, *rank.workers)]

    def rise(values: list[Array], since: float = 1 / _PARTS, until: float = 1) -> float:
        return sum(_rise(timeline, *pair, since, until) for pair in zip(tracks, values))

    memory = rise([resident(track) for track in tracks[:1]] + _if_standing(timeline, tracks[1:]))
    swap = rise([track.column("swap") for track in tracks])
    faults = [track.column("major_faults") for track in tracks]
    early_faults, late_faults = rise(faults, until=2 / _PARTS), rise(faults, 1 - 1 / _PARTS)
    causes = [
        f"its memory rose {units.size(memory)}" * (memory >= _LEAST_RISE),
        f"{units.size(swap)} went to swap" * (swap >= _LEAST_RISE),
        f"major page faults went from {early_faults:,.0f} to {late_faults:,.0f} in as many steps"
        * (late_faults >= 2 * early_faults + _LEAST_FAULTS),
    ]
    if any(causes):
        reason = (
            f"a step slowed from {units.duration(first)} to {units.duration(last)} while "
            + " and ".join(filter(None, causes))
        )
        yield Note("slowdown", reason, rank.number, "main")


def _if_standing(timeline: Timeline, workers: list[JournalReader]) -> list[Array]:
    """A worker that is replaced gives back what it took."""
    lasted = [timeline.share_at(track.latest("time") or 0) >= 0.8 for track in workers]
    return [resident(track) * has_lasted for track, has_lasted in zip(workers, lasted)]


def _rise(
    timeline: Timeline, track: JournalReader, values: Array, since: float, until: float
) -> float:
    series = timeline.series(track, values)
    if not len(series):
        return 0.0
    before, after = np.interp(np.array([since, until]) * timeline.positions[-1], series.x, series.y)
    return float(after - before)
