"""The samples of a journal, as a table."""

from __future__ import annotations

import bisect
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakrepro.probe.recording.journal import AXES

Array = NDArray[np.float64]

SAMPLE_STARTS = (b"[", b'{"kind":"span"', b'{"kind": "span"')
_SPAN = re.compile(rb'\{"kind":"span","row":\[([^]]*)],"min":\[[^]]*],"max":\[([^]]*)]}\n')
_NULL_AS_NEGATIVE = bytes.maketrans(b"nul", b"-11")
_END_OF_ROW = -2


@dataclass(frozen=True)
class Samples:
    # One row for each column of the journal; NaN where it was not measured.
    table: Array
    # The same for the maxima of its spans.
    maxima: Array
    damaged_lines: int = 0

    @classmethod
    def parse(cls, text: bytes) -> Samples:
        """Parses whole lines of a journal, and passes over those that are no samples."""
        try:
            return _parse_as_written(text)
        except ValueError:
            return _parse_each_line(text)

    def __add__(self, later: Samples) -> Samples:
        return Samples(
            _side_by_side([self.table, later.table]),
            _side_by_side([self.maxima, later.maxima]),
            self.damaged_lines + later.damaged_lines,
        )

    def column(self, index: int | None) -> Array:
        if index is None or index >= len(self.table):
            return np.full(self.table.shape[1], np.nan)
        return np.asarray(self.table[index])

    def highest(self, index: int) -> float | None:
        parts = [part[index] for part in (self.table, self.maxima) if index < len(part)]
        return _number(np.fmax.reduce(np.concatenate([[np.nan], *parts])))

    def latest(self, index: int, clock: int | None = None) -> float | None:
        values = self.column(index)
        known = ~np.isnan(values)
        if clock is not None:
            known &= self.column(AXES.index("clock")) == clock
        return _number(values[known][-1]) if known.any() else None

    def digest(self) -> Samples:
        """A table of one sample, with each column's latest and highest value."""
        table = self.table
        if not table.size:
            return self
        last_known = table.shape[1] - 1 - np.isnan(table)[:, ::-1].argmin(axis=1)
        highest = [
            np.fmax.reduce(part, axis=1, keepdims=True, initial=np.nan)
            for part in (table, self.maxima)
        ]
        latest = np.take_along_axis(table, last_known[:, None], axis=1)
        return Samples(latest, _side_by_side(highest), self.damaged_lines)


NO_SAMPLES = Samples(np.empty((0, 0)), np.empty((0, 0)))


def _number(value: float) -> float | None:
    return None if np.isnan(value) else int(value) if value % 1 == 0 else float(value)


def _parse_as_written(text: bytes) -> Samples:
    """The fast parser. Raises ValueError at anything that a journal does not usually write."""
    rows, maxima, at = [], [], 0
    while at < len(text):
        if text.startswith(b"[", at):
            brace = text.find(b"{", at)
            end = len(text) if brace < 0 else brace
            if not text.endswith(b"]\n", at, end):
                raise ValueError("a sample is torn")
            rows += text[at + 1 : end - 2].split(b"]\n[")
        elif span := _SPAN.match(text, at):
            rows.append(span[1])
            maxima.append(span[2])
            end = span.end()
        elif text.startswith(SAMPLE_STARTS, at):
            raise ValueError("a span is damaged")
        else:
            end = text.index(b"\n", at) + 1
        at = end
    return Samples(_read_numbers(rows), _read_numbers(maxima))


def _read_numbers(rows: list[bytes]) -> Array:
    blocks, first = [], 0
    while first < len(rows):
        # Rows only ever get wider. If they do not, the block has one of the wrong width.
        width = _width(rows[first])
        end = bisect.bisect_right(rows, width, first + 1, key=_width)
        blocks.append(_read_block(rows[first:end], width))
        first = end
    return _side_by_side(blocks)


def _width(row: bytes) -> int:
    return row.count(b",") + 1


def _read_block(rows: list[bytes], width: int) -> Array:
    """Parses rows of one width. They are respelled as integers, which parse much faster."""
    text = b";".join(rows) + b";"
    if width <= len(AXES) or b"-" in text or b"\n" in text:
        raise ValueError("a sample is unusual")
    has_gaps = b"n" in text
    text = text.translate(_NULL_AS_NEGATIVE) if has_gaps else text
    # The time becomes two numbers. A 1 in front of its decimals keeps their count.
    text = text.replace(b".", b",1").replace(b";", b",%d," % _END_OF_ROW)
    numbers = np.fromstring(text, np.int64, sep=",").reshape(len(rows), width + 2).T
    seconds, decimals = numbers[2:4]
    if np.any(numbers[-1] != _END_OF_ROW) or decimals.min() < 10:
        raise ValueError("a sample has the wrong width")
    scale = 10 ** np.log10(decimals).astype(np.int64)
    block = np.empty((width, len(rows)))
    block[:2], block[3:] = numbers[:2], numbers[4:-1]
    block[2] = ((seconds - 1.0) * scale + decimals) / scale
    if has_gaps:
        block[block < 0] = np.nan
    return block


def _parse_each_line(text: bytes) -> Samples:
    rows, maxima, damaged = [], [], 0
    for line in text.split(b"\n"):
        if not line.startswith(SAMPLE_STARTS):
            continue
        try:
            record = json.loads(line)
            if isinstance(record, dict):
                record, highest = record["row"], record["max"]
                maxima.append(highest)
            rows.append(record)
        except (ValueError, KeyError):
            damaged += 1
    return Samples(_padded(rows), _padded(maxima), damaged)


def _padded(rows: list[list[float | None]]) -> Array:
    width = max(map(len, rows), default=0)
    table = np.array([row + [None] * (width - len(row)) for row in rows], dtype=np.float64)
    return np.ascontiguousarray(table.reshape(len(rows), width).T)


def _side_by_side(tables: Sequence[Array]) -> Array:
    if len(tables) == 1:
        return tables[0]
    edges = [0, *itertools.accumulate(table.shape[1] for table in tables)]
    joined = np.full((max(map(len, tables), default=0), edges[-1]), np.nan)
    for table, first, last in zip(tables, edges, edges[1:]):
        joined[: len(table), first:last] = table
    return joined
