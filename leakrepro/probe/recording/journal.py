"""Writes a journal: a file of JSON lines whose samples thin out with age. See docs/formats.md."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, Optional

from ..hooking.fault_isolation import ignoring

FORMAT = 1
AXES = ("clock", "step", "time")
TIMER = 0  # the clock of samples taken by time, not at a step

MAX_ROWS = 4096
RECENT_ROWS = 1024
OLD_ROWS = 1024
# Events that can recur without end, and how many of the newest of each kind thinning keeps.
RECURRING_KINDS = {"exit": 512} | dict.fromkeys(
    ("counting", "teardown", "beat", "joined", "hang", "resumed", "profiler"), 1
)
_BYTES_A_ROW = 256
# Then the line is dropped: the other thread may be in a finalizer that waits for this one.
_SECONDS_TO_WAIT = 2.0

Row = list[Optional[float]]
_encode = json.JSONEncoder(separators=(",", ":")).encode


def new_path(folder: str, *parts: object) -> str:
    """A journal's path. Its random ending keeps apart several nodes, and a reused process id."""
    words = [str(part) for part in parts if part is not None]
    return os.path.join(folder, "-".join([*words, os.urandom(4).hex()]) + ".jsonl")


class Journal:
    """Writes each line at once, so that a killed process loses nothing."""

    def __init__(self, path: str, **header: object) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._columns: list[str] = []
        self._known: set[str] = set()
        self._rows = 0
        self._open()
        self.event("header", format=FORMAT, **header)

    def event(self, kind: str, **fields: object) -> None:
        if not self._lock.acquire(timeout=_SECONDS_TO_WAIT):
            return
        try:
            size = self._write({"kind": kind, **fields})
            if kind in RECURRING_KINDS:
                self._count_rows(1 + size // _BYTES_A_ROW)
        finally:
            self._lock.release()

    def sample(self, clock: int, step: int, time: float, values: Mapping[str, int]) -> None:
        if not self._lock.acquire(timeout=_SECONDS_TO_WAIT):
            return
        try:
            if not self._known.issuperset(values):
                self._columns += [name for name in values if name not in self._known]
                self._known.update(values)
                self.event("columns", names=[*AXES, *self._columns])
            self._write([clock, step, round(time, 5), *map(values.get, self._columns)])
            self._count_rows(1)
        finally:
            self._lock.release()

    def close(self) -> None:
        """Closes the file without the lock, whose owner may not exist in a forked child."""
        if self._owns_descriptor():
            os.close(self._descriptor)

    def _open(self) -> None:
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._opened = os.fstat(self._descriptor)

    def _owns_descriptor(self) -> bool:
        # A program may close every descriptor and reuse our number for a file of its own.
        with ignoring(OSError):
            return os.path.samestat(os.fstat(self._descriptor), self._opened)
        return False

    def _write(self, record: object) -> int:
        line = (_encode(record) + "\n").encode()
        if not self._owns_descriptor():
            self._open()
        return os.write(self._descriptor, line)

    def _count_rows(self, rows: int) -> None:
        self._rows += rows
        if self._rows >= MAX_ROWS:
            self._thin()

    def _thin(self) -> None:
        with open(self.path, encoding="ascii") as source:
            events, samples = _thinned(source.readlines())
        draft = self.path + ".tmp"
        with open(draft, "w", encoding="ascii") as sink:
            sink.writelines(events + samples)
        os.replace(draft, self.path)
        self.close()
        self._open()
        self._rows = RECENT_ROWS + OLD_ROWS


def _thinned(lines: list[str]) -> tuple[list[str], list[str]]:
    events, samples = [], []
    room = dict(RECURRING_KINDS)
    for line in reversed(lines):
        if line.startswith(("[", '{"kind":"span"')):
            samples.append(line)
            continue
        kind = json.loads(line)["kind"]
        if kind in room:
            room[kind] -= 1
        if room.get(kind, 0) >= 0:
            events.append(line)
    events.reverse()
    samples.reverse()

    old = [_as_span(json.loads(line)) for line in samples[:-RECENT_ROWS]]
    by_clock: dict[int, list[dict[str, Any]]] = {}
    for span in old:
        by_clock.setdefault(span["row"][0], []).append(span)
    kept = []
    for clock, spans in by_clock.items():
        # Even cells in steps, since a long pause must not merge all the steps before it.
        axis = AXES.index("time" if clock == TIMER else "step")
        cells = max(OLD_ROWS // len(by_clock), OLD_ROWS * len(spans) // len(old) // 2, 1)
        kept += _merged(spans, axis, cells)
    kept.sort(key=lambda span: span["row"][2])
    return events, [_encode(span) + "\n" for span in kept] + samples[-RECENT_ROWS:]


def _as_span(record: Any) -> dict[str, Any]:
    if isinstance(record, dict):
        return record
    return {"kind": "span", "row": record, "min": record, "max": record}


def _merged(spans: list[dict[str, Any]], axis: int, cells: int) -> list[dict[str, Any]]:
    """Merges spans into one for each cell: each column's last value, and the extremes of all."""
    start = spans[0]["row"][axis]
    width = (spans[-1]["row"][axis] - start) / cells or 1
    merged: dict[int, dict[str, Any]] = {}
    for span in spans:
        cell = min(int((span["row"][axis] - start) / width), cells - 1)
        if cell in merged:
            # The sampler's rows have different columns, as the GPU's are read at another pace.
            span["row"] = _combine(lambda _, later: later, merged[cell]["row"], span["row"])
            span["min"] = _combine(min, merged[cell]["min"], span["min"])
            span["max"] = _combine(max, merged[cell]["max"], span["max"])
        merged[cell] = span
    return list(merged.values())


def _combine(pick: Callable[[float, float], float], earlier: Row, later: Row) -> Row:
    padded = earlier + [None] * (len(later) - len(earlier))
    return [b if a is None else a if b is None else pick(a, b) for a, b in zip(padded, later)]
