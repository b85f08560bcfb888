"""Reads one journal, whole or as it grows."""

from __future__ import annotations

import contextlib
import json
import os
import re
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec

from leakrepro.errors import UsageError
from leakrepro.probe.recording.journal import AXES, FORMAT
from leakrepro.record.events import EVENT_TYPES, Columns, JournalEvent
from leakrepro.record.formats import refuse_newer
from leakrepro.record.headers import (
    JournalHeader,
    MachineHeader,
    NodeHeader,
    ProcessHeader,
    SnapshotHeader,
)
from leakrepro.record.samples import NO_SAMPLES, SAMPLE_STARTS, Array, Samples

E = TypeVar("E", bound=JournalEvent)
H = TypeVar("H", bound=JournalHeader)

_CACHE_BYTES = 192 * 1024**2
_EVENT_LINE = re.compile(rb"\n(?!%b)(.*)(?=\n)" % b"|".join(map(re.escape, SAMPLE_STARTS)))
_decode_event = msgspec.json.Decoder(reduce(or_, EVENT_TYPES.values())).decode


def read_header(path: Path, header_type: type[H]) -> H | None:
    """Reads the first line alone. None if it is not written yet, or is no header of this type."""
    with path.open("rb") as source:
        try:
            return msgspec.convert(json.loads(source.readline()), header_type, strict=False)
        except (ValueError, msgspec.ValidationError):
            return None


def supervisor_of(path: Path) -> str:
    """The id of the supervisor whose job wrote this journal; empty if it has no header yet."""
    header = read_header(path, JournalHeader)
    return header.supervisor if header else ""


class SampleCache:
    """Keeps only the samples of the journals that were used last: a large job's would not fit."""

    def __init__(self, room: int = _CACHE_BYTES) -> None:
        self._room = room
        self._sizes: dict[JournalReader, int] = {}

    def use(self, journal: JournalReader, size: int) -> None:
        self._room += self._sizes.pop(journal, 0) - size
        while self._room < 0 and self._sizes:
            oldest = next(iter(self._sizes))
            self._room += self._sizes.pop(oldest)
            oldest.evict()
        self._sizes[journal] = size


class JournalReader:
    """Any journal. Events are read at once, and samples when they are first asked for.

    The subclasses below differ only in the type of their header.
    """

    _header_type: ClassVar[type[JournalHeader]] = JournalHeader
    # There only if `has_header`.
    header: Any

    def __init__(
        self, path: Path, with_samples: bool = True, cache: SampleCache | None = None
    ) -> None:
        self.path = path
        self._with_samples = with_samples
        self._cache = cache
        self._inode = -1
        self._forget()
        self.refresh()

    def _forget(self) -> None:
        self.has_header = False
        self.columns = list(AXES)
        self._damaged_events = 0
        self._offset = 0
        self._events: dict[type[JournalEvent], list[Any]] = {}
        # None while they are evicted from the cache.
        self._parsed: Samples | None = NO_SAMPLES
        self._unparsed: list[bytes] = []
        self._digest: Samples | None = None

    def refresh(self) -> None:
        """Reads what has been appended since the last call."""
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
                self._add(_decode_event(line))
            except (ValueError, msgspec.DecodeError):
                self._read_unusual(line)
        self._digest = None
        if self._with_samples and self._parsed is not None:
            self._unparsed.append(complete)
            if self._cache:
                self._cache.use(self, self._offset)

    def evict(self) -> None:
        """Frees the samples. They are read again if more is needed than their digest."""
        if self._parsed is not None and not self._unparsed:
            self._digest = self._parsed.digest()
        self._parsed, self._unparsed = None, []

    @property
    def damaged_lines(self) -> int:
        return self._damaged_events + (self._digest or self._samples()).damaged_lines

    def events(self, kind: type[E]) -> list[E]:
        """Those of one type, oldest first."""
        return self._events.get(kind, [])

    def last(self, kind: type[E]) -> E | None:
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
        if self._cache:
            self._cache.use(self, self._offset)
        return self._parsed

    def _read_again(self) -> bytes:
        with self.path.open("rb") as source:
            was_thinned = os.fstat(source.fileno()).st_ino != self._inode
            return source.read(-1 if was_thinned else self._offset)

    def _add(self, event: JournalEvent) -> None:
        if isinstance(event, Columns):
            self.columns = event.names
        else:
            self._events.setdefault(type(event), []).append(event)

    def _read_unusual(self, line: bytes) -> None:
        """A header, an unknown kind, a damaged line, or JSON that only Python's own parser accepts.

        The last is how a file name that is not UTF-8 gets written.
        """
        try:
            record = json.loads(line)
            if record["kind"] == "header":
                self._read_header(record)
            elif record["kind"] in EVENT_TYPES:
                self._add(msgspec.convert(record, EVENT_TYPES[record["kind"]], strict=False))
        except (ValueError, KeyError, TypeError, msgspec.ValidationError):
            self._damaged_events += 1

    def _read_header(self, record: dict[str, Any]) -> None:
        refuse_newer(self.path, "journal", record["format"], FORMAT)
        header_type = SnapshotHeader if self.path.suffix == ".snapshot" else self._header_type
        try:
            self.header = msgspec.convert(record, header_type, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"{self.path.parent.parent} seems to hold damaged records "
                f"(the header of {self.path}: {error}); copy it again"
            ) from None
        self.has_header = True


class NodeJournal(JournalReader):
    """A supervisor's journal."""

    _header_type = NodeHeader
    header: NodeHeader


class ProcessJournal(JournalReader):
    """The probe's or the sampler's journal of one process."""

    _header_type = ProcessHeader
    header: ProcessHeader


class MachineJournal(JournalReader):
    """The sampler's journal of a whole machine."""

    _header_type = MachineHeader
    header: MachineHeader


class SnapshotJournal(JournalReader):
    """One snapshot of a process's heap."""

    _header_type = SnapshotHeader
    header: SnapshotHeader


def _event_lines(text: bytes) -> list[bytes]:
    first = [] if text.startswith(SAMPLE_STARTS) else [text[: text.index(b"\n")]]
    return first + _EVENT_LINE.findall(text)


def _whole_lines(text: bytes) -> bytes:
    return text[: text.rfind(b"\n") + 1]
