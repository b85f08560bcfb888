"""The CPU time of one heap snapshot, as the copy that took it recorded it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.harness import LEAKREPRO, Row, new_folder, result_of, timed, workload
from leakrepro.record.events import SnapshotStarted, SnapshotSummary
from leakrepro.record.run import read_run

_MOST_SECONDS = 0.5
# About as many as torch itself brings.
_RECORDS = 300_000
_LARGER = 10
# Linear, with room for the caches that a larger heap misses.
_MOST_SLOWER = 1.25 * _LARGER


class _Cost(NamedTuple):
    seconds: float
    wait: float
    is_partial: bool


def snapshot_time() -> Iterator[Row]:
    script = workload("large_heap")
    peers = result_of(sys.executable, script, "0", "peers")
    beside = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in peers.items())
    for holder, what in (("own", "the program's objects"), ("library", "a library's globals")):
        bare = _cost(script, 0, holder)
        yield Row(
            f"One snapshot with torch imported, leak in {what}",
            f"{_MOST_SECONDS} s",
            f"{bare.seconds:.2f} s; the job waits {1000 * bare.wait:.0f} ms",
            bare.seconds <= _MOST_SECONDS,
            beside,
        )
        small, large = (
            _cost(script, records, holder) for records in (_RECORDS, _LARGER * _RECORDS)
        )
        slower = large.seconds / small.seconds
        yield Row(
            f"The same, with {_RECORDS:,} and {_LARGER * _RECORDS:,} more objects",
            "linear",
            f"{small.seconds:.1f} and {large.seconds:.1f} s; waits {1000 * large.wait:.0f} ms",
            slower <= _MOST_SLOWER and not large.is_partial,
        )


def _cost(script: str, records: int, holder: str) -> _Cost:
    folder = new_folder()
    timed(LEAKREPRO, "run", script, "--out", folder, "--", str(records), holder, codes=[1])
    (rank,) = read_run(Path(folder)).ranks
    summaries = [summary for one in rank.main.snapshots for summary in one.events(SnapshotSummary)]
    return _Cost(
        median(summary.seconds for summary in summaries),
        median(event.seconds for event in rank.journal.events(SnapshotStarted)),
        any(summary.partial for summary in summaries),
    )
