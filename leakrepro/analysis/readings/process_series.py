"""The series of a rank's main process, or of its workers taken together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakrepro.analysis.results import ProcessKind
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.record.events import SnapshotSummary
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.process import Process, counted_clock
from leakrepro.record.samples import Array

_SHARING_COUNTERS = {"pss", "uss", "private_dirty", "shared_dirty"}
_TEARDOWN_SECONDS = 0.1


@dataclass(frozen=True)
class Source:
    """The processes that a series comes from, and the timeline that it is laid on."""

    kind: ProcessKind
    processes: list[Process]
    timeline: Timeline

    @property
    def columns(self) -> set[str]:
        return {
            name for one in self.processes for journal in one.journals for name in journal.columns
        }

    def series(self, *names: str) -> Series:
        """The sum of these columns, over the processes that have them all."""
        each = (self._series_of(process, names) for process in self.processes)
        parts = [part for part in each if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else Series(np.empty(0), np.empty(0))
        x = max(parts, key=len).x
        return Series(x, np.sum([np.interp(x, part.x, part.y) for part in parts], axis=0))

    def _series_of(self, process: Process, names: tuple[str, ...]) -> Series:
        for journal in process.journals:
            if all(name in journal.columns for name in names):
                values = total(journal, names)
                if _SHARING_COUNTERS.intersection(names):
                    values[_while_copied(process, journal.column("time"))] = np.nan
                clock = counted_clock(journal)
                return self.timeline.series(journal, values, clock.id if clock else None)
        return Series(np.empty(0), np.empty(0))


def total(journal: JournalReader, counters: Iterable[str]) -> Array:
    """The sum of these counters in each sample; NaN where one of them was not measured."""
    return np.asarray(np.sum([journal.column(name) for name in counters], axis=0))


def _while_copied(process: Process, times: Array) -> NDArray[np.bool_]:
    """Marks the samples taken while a snapshot's copy lived, and shared the process's pages."""
    disturbed = np.zeros(len(times), dtype=bool)
    for snapshot in process.snapshots:
        end = (snapshot.last(SnapshotSummary) or snapshot.header).time
        disturbed |= (times >= snapshot.header.time) & (times <= end + _TEARDOWN_SECONDS)
    return disturbed
