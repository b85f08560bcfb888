"""Hands each snapshot's totals on to the next, through files, and finds the rows that changed."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from operator import mul
from typing import Any, NamedTuple

from ..resources import RESOURCES
from . import clone

MAX_CHANGED_ROWS = 1500
# For each resource: one descriptor or thread counts for more than any number of bytes.
_IMPORTANCE = [sys.maxsize if one.is_count else 1 for one in RESOURCES.values()]

Totals = dict[str, list[int]]


class SavedTotals(NamedTuple):
    step: int
    rows: Totals


class TotalsHandoff(NamedTuple):
    """The files through which one copy gets records from earlier ones, and leaves its own."""

    stem: str
    # The earlier snapshots' stems with their writers, newest first.
    earlier: Sequence[tuple[str, int]]
    wait: Callable[[], None]

    def give(self, name: str, record: object) -> None:
        with open(self.stem + ".tmp", "w", encoding="ascii") as draft:
            draft.write(json.dumps(record))
        os.replace(self.stem + ".tmp", f"{self.stem}.{name}")

    def take(self, name: str) -> Any:
        """Reads and deletes the newest record of this name, waiting for its writer. Else None."""
        for stem, writer in self.earlier:
            path = f"{stem}.{name}"
            while not os.path.exists(path) and clone.is_running(writer):
                self.wait()
            with contextlib.suppress(OSError), open(path, encoding="ascii") as source:
                record = json.load(source)
                os.remove(path)
                return record
        return None

    def discard(self, names: Iterable[str]) -> None:
        """Deletes these records, so that no later snapshot compares with them a second time."""
        for stem, _ in self.earlier:
            for name in names:
                with contextlib.suppress(OSError):
                    os.remove(f"{stem}.{name}")


def most_changed(rows: Totals, earlier: Totals) -> list[str]:
    """The keys of the rows whose amounts changed, the largest change first."""

    def change(key: str) -> float:
        now = rows.get(key) or [0] * len(earlier[key])
        _, _, *changes = (abs(a - b) for a, b in zip(now, earlier.get(key) or [0] * len(now)))
        return float(sum(map(mul, changes, _IMPORTANCE)))

    differing = [key for key, totals in rows.items() if earlier.get(key) != totals]
    differing += earlier.keys() - rows.keys()
    return sorted(filter(change, differing), key=change, reverse=True)[:MAX_CHANGED_ROWS]
