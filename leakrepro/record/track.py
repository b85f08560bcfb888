"""Reads one journal, whole or as it grows."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakrepro.errors import UsageError
from leakrepro.probe.journal import AXES, FORMAT

Array = NDArray[np.float64]
Event = dict[str, Any]


def read_header(path: Path) -> Event:
    """Without reading the rest. Empty if it is not there yet."""
    with path.open("rb") as source:
        try:
            return dict(json.loads(source.readline()))
        except (ValueError, TypeError):
            return {}


class Track:
    def __init__(self, path: Path, with_samples: bool = True) -> None:
        self.path = path
        self._skipped = () if with_samples else (b"[", b'{"kind":"span"')
        self._inode = -1
        self._table: Array | None = None
        self._forget()
        self.refresh()

    def refresh(self) -> None:
        """Read what has been appended since the last call."""
        with self.path.open("rb") as source:
            status = os.fstat(source.fileno())
            if status.st_ino != self._inode or status.st_size < self._offset:  # it was thinned
                self._inode = status.st_ino
                self._forget()
            source.seek(self._offset)
            complete, newline, rest = source.read().rpartition(b"\n")
        self.is_torn = bool(rest)
        self._offset += len(complete) + len(newline)
        for line in complete.splitlines():
            if line.startswith(self._skipped):
                continue
            try:
                self._take(json.loads(line))
            except (ValueError, KeyError, TypeError):
                self.damaged_lines += 1

    def events(self, kind: str) -> list[Event]:
        return self._events.get(kind, [])

    def last(self, kind: str) -> Event | None:
        found = self.events(kind)
        return found[-1] if found else None

    def column(self, name: str) -> Array:
        """One value a sample; NaN where it was not measured."""
        if self._table is None:
            width = len(self.columns)
            rows = [(row + [None] * (width - len(row)))[:width] for row in self._rows]
            self._table = np.array(rows, dtype=np.float64).reshape(len(rows), width)
        if name not in self.columns:
            return np.full(len(self._rows), np.nan)
        return self._table[:, self.columns.index(name)]

    def highest(self, name: str) -> float | None:
        """The largest value ever sampled, thinned samples included."""
        if name not in self.columns:
            return None
        index = self.columns.index(name)
        values = (row[index] for row in self._rows + self._maxima if len(row) > index)
        return max((value for value in values if value is not None), default=None)

    def latest(self, name: str, clock: int | None = None) -> float | None:
        if name in self.columns:
            index = self.columns.index(name)
            for row in reversed(self._rows):
                if len(row) > index and row[index] is not None and clock in (None, row[0]):
                    return row[index]
        return None

    def _forget(self) -> None:
        self.header: Event = {}
        self.columns = list(AXES)
        self.damaged_lines = 0
        self._offset = 0
        self._events: dict[str, list[Event]] = {}
        self._rows: list[list[float | None]] = []
        self._maxima: list[list[float | None]] = []
        self._table = None

    def _take(self, record: Any) -> None:
        self._table = None
        if isinstance(record, list):
            self._rows.append(record)
        elif record["kind"] == "span":
            self._rows.append(record["row"])
            self._maxima.append(record["max"])
        elif record["kind"] == "columns":
            self.columns = record["names"]
        elif record["kind"] == "header":
            if record["format"] > FORMAT:
                raise UsageError(
                    f"{self.path} has format {record['format']}, and this leakrepro reads up to "
                    f"{FORMAT}; upgrade leakrepro"
                )
            self.header = record
        else:
            self._events.setdefault(record["kind"], []).append(record)
