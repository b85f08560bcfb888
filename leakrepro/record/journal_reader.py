"""Reads one journal, whole or as it grows."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from leakrepro.errors import UsageError
from leakrepro.probe.recording.journal import AXES, FORMAT
from leakrepro.record.samples import NO_SAMPLES, SAMPLE_STARTS, Array, Samples

__all__ = ["Array", "Event", "JournalReader", "SampleCache", "read_header"]

Event = dict[str, Any]

DESK_BYTES = 192 * 1024**2
_EVENT_LINE = re.compile(rb"\n(?!%b)(.*)(?=\n)" % b"|".join(map(re.escape, SAMPLE_STARTS)))


def read_header(path: Path) -> Event:
    """Without reading the rest. Empty if it is not there yet."""
    with path.open("rb") as source:
        try:
            return dict(json.loads(source.readline()))
        except (ValueError, TypeError):
            return {}


class SampleCache:
    """Keeps the samples of the tracks that were used last. A large job's would not all fit."""

    def __init__(self, room: int = DESK_BYTES) -> None:
        self._room = room
        self._sizes: dict[JournalReader, int] = {}

    def use(self, track: JournalReader, size: int) -> None:
        self._room += self._sizes.pop(track, 0) - size
        while self._room < 0 and self._sizes:
            oldest = next(iter(self._sizes))
            self._room += self._sizes.pop(oldest)
            oldest.put_away()
        self._sizes[track] = size


class JournalReader:
    """Events are read at once, and samples when they are first asked for."""

    def __init__(
        self, path: Path, with_samples: bool = True, desk: SampleCache | None = None
    ) -> None:
        self.path = path
        self._with_samples = with_samples
        self._desk = desk
        self._inode = -1
        self._forget()
        self.refresh()

    def _forget(self) -> None:
        self.header: Event = {}
        self.columns = list(AXES)
        self._damaged_events = 0
        self._offset = 0
        self._events: dict[str, list[Event]] = {}
        # None while they are put away.
        self._parsed: Samples | None = NO_SAMPLES
        self._unparsed: list[bytes] = []
        self._digest: Samples | None = None

    def refresh(self) -> None:
        """Read what has been appended since the last call."""
        with self.path.open("rb") as source:
            status = os.fstat(source.fileno())
            if status.st_ino != self._inode or status.st_size < self._offset:  # it was thinned
                self._inode = status.st_ino
                self._forget()
            source.seek(self._offset)
            text = source.read()
        complete = _whole_lines(text)
        self.is_torn = len(complete) < len(text)
        if not complete:
            return
        self._offset += len(complete)
        for line in _event_lines(complete):
            try:
                self._take(json.loads(line))
            except (ValueError, KeyError, TypeError):
                self._damaged_events += 1
        self._digest = None
        if self._with_samples and self._parsed is not None:
            self._unparsed.append(complete)
            if self._desk:
                self._desk.use(self, self._offset)

    def put_away(self) -> None:
        """Let go of the samples. They are read again if more is needed than their digest."""
        if self._parsed is not None and not self._unparsed:
            self._digest = self._parsed.digest()
        self._parsed, self._unparsed = None, []

    @property
    def damaged_lines(self) -> int:
        return self._damaged_events + (self._digest or self._samples()).damaged_lines

    def events(self, kind: str) -> list[Event]:
        return self._events.get(kind, [])

    def last(self, kind: str) -> Event | None:
        found = self.events(kind)
        return found[-1] if found else None

    def column(self, name: str) -> Array:
        """One value a sample; NaN where it was not measured."""
        return self._samples().column(self.columns.index(name) if name in self.columns else None)

    def highest(self, name: str) -> float | None:
        """The largest value ever sampled, thinned samples included."""
        if name not in self.columns:
            return None
        return (self._digest or self._samples()).highest(self.columns.index(name))

    def latest(self, name: str, clock: int | None = None) -> float | None:
        if name not in self.columns:
            return None
        samples = self._digest if self._digest and clock is None else self._samples()
        return samples.latest(self.columns.index(name), clock)

    def _samples(self) -> Samples:
        if self._parsed is None:
            with contextlib.suppress(FileNotFoundError):  # pruned, if the job is still running
                self._unparsed = [_whole_lines(self._read_again())]
            self._parsed = NO_SAMPLES
        if self._unparsed:
            new = Samples.parse(b"".join(self._unparsed))
            self._parsed = new if self._parsed is NO_SAMPLES else self._parsed + new
            self._unparsed = []
        if self._desk:
            self._desk.use(self, self._offset)
        return self._parsed

    def _read_again(self) -> bytes:
        with self.path.open("rb") as source:
            was_thinned = os.fstat(source.fileno()).st_ino != self._inode
            return source.read(-1 if was_thinned else self._offset)

    def _take(self, record: Any) -> None:
        if record["kind"] == "columns":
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


def _event_lines(text: bytes) -> list[bytes]:
    first = [] if text.startswith(SAMPLE_STARTS) else [text[: text.index(b"\n")]]
    return first + _EVENT_LINE.findall(text)


def _whole_lines(text: bytes) -> bytes:
    return text[: text.rfind(b"\n") + 1]
