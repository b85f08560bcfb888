"""The copy's whole life: walk the heap, compare with the snapshot before, write what changed."""

from __future__ import annotations

import contextlib
import gc
import json
import linecache
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .. import procfs
from ..heap.kinds import Kinds
from ..heap.payload import Reader
from ..heap.readers import standard_readers
from ..heap.roots import Roots, Scope
from ..heap.table import Row, describe, filed_elsewhere, fold
from ..heap.walk import MAX_OBJECTS, MAX_WALK_SECONDS, Heap
from ..heap.weights import Weights
from ..journal import Journal
from .origins import Origins, Stack
from .windows import Window

MAX_CHANGED_ROWS = 1500
MAX_SITES = 8
_MEMBERS_TRACED = 64
_LARGEST_ROWS = 40


class Request(NamedTuple):
    journal_path: str
    header: dict[str, Any]
    # Where this snapshot's table goes, and the earlier ones' with their writers, newest first.
    table_path: str
    earlier: Sequence[tuple[str, int]]
    sizer_path: str
    readers: Sequence[Callable[[], Iterable[Reader]]]
    windows: Sequence[Window]
    # List the largest groups of objects, in place of those that changed.
    census: bool
    scope: Scope | None = None


def take_snapshot(request: Request, descriptors: dict[int, str]) -> None:
    started = time.process_time()
    journal = Journal(request.journal_path, **request.header)
    try:
        if request.scope is None:
            gc.unfreeze()
        _inspect(request, journal, descriptors, gc.get_objects(), started)
    except Exception as error:
        journal.event("fault", message=f"a snapshot failed ({type(error).__name__}: {error})")


def _inspect(
    request: Request,
    journal: Journal,
    descriptors: dict[int, str],
    tracked: list[object],
    started: float,
) -> None:
    population = len(tracked)
    origins = Origins()
    for window in request.windows:
        window.read(origins)
    readers = [reader for source in (standard_readers, *request.readers) for reader in source()]
    roots = Roots(request.scope)
    heap = Heap(Kinds(readers, request.sizer_path), MAX_OBJECTS, MAX_WALK_SECONDS)
    heap.walk(tracked, roots)
    weights = Weights(heap, descriptors)
    rows = {row.key: row for row in fold(heap, weights)}
    earlier_step, earlier = _exchange_tables(request, rows)
    if request.census:
        chosen = sorted(rows, key=lambda key: -rows[key].totals[0])[:_LARGEST_ROWS]
    else:
        chosen = _most_changed(rows, earlier) if earlier else []

    sites = _Sites(heap, origins, descriptors)
    for key in chosen:
        row = rows.get(key)
        grew = row is not None and row.totals[0] > earlier.get(key, [0])[0]
        facts = {**describe(heap, weights, row), **sites.of_row(row, grew)} if row else {}
        chain = [step.split("\t") for step in key.split("\n")]
        journal.event("row", chain=chain, before=earlier.get(key), now=row and row.totals, **facts)
    unowned = weights.unowned_descriptors
    journal.event(
        "summary",
        earlier_step=earlier_step,
        time=time.monotonic(),
        objects=len(heap.objects),
        tracked=population,
        partial=heap.is_partial,
        unowned_descriptors=Counter(unowned.values()),
        descriptor_sites=sites.tally((origins.descriptors.get(number), 1) for number in unowned),
        native_sites=sites.unclaimed(weights.addresses),
        seconds=round(time.process_time() - started, 3),
    )


def _exchange_tables(
    request: Request, rows: dict[str, Row]
) -> tuple[int | None, dict[str, list[int]]]:
    if request.census:
        return None, {}
    table = {"step": request.header["step"], "rows": {key: row.totals for key, row in rows.items()}}
    with open(request.table_path + ".tmp", "w", encoding="ascii") as draft:
        draft.write(json.dumps(table))
    os.replace(request.table_path + ".tmp", request.table_path)
    for path, writer in request.earlier:
        while not os.path.exists(path) and procfs.is_running(writer):
            time.sleep(0.02)
        with contextlib.suppress(OSError), open(path, encoding="ascii") as source:
            earlier = json.load(source)
            os.remove(path)
            return earlier["step"], earlier["rows"]
    return None, {}


def _most_changed(rows: dict[str, Row], earlier: dict[str, list[int]]) -> list[str]:
    def change(key: str) -> float:
        now = rows[key].totals if key in rows else [0] * len(earlier[key])
        _, _, *sizes, fds, threads = (
            abs(a - b) for a, b in zip(now, earlier.get(key) or [0] * len(now))
        )
        return float(sum(sizes) + (fds + threads) * sys.maxsize)

    differing = [key for key, row in rows.items() if earlier.get(key) != row.totals]
    differing += earlier.keys() - rows.keys()
    return sorted(filter(change, differing), key=change, reverse=True)[:MAX_CHANGED_ROWS]


class _Sites:
    def __init__(self, heap: Heap, origins: Origins, descriptors: dict[int, str]) -> None:
        self._heap = heap
        self._origins = origins
        self._descriptors = descriptors

    def of_row(self, row: Row, grew: bool) -> dict[str, Any]:
        # The members that the window saw are the newest, which may lie at either end.
        members = {*row.members[:_MEMBERS_TRACED], *row.members[-_MEMBERS_TRACED:]}
        payloads = [self._heap.payloads[i] for i in members if i in self._heap.payloads]
        blocks = (block for payload in payloads for block in payload.blocks[:1024])
        objects = (self._heap.objects[index] for index in members)
        handles = (self._descriptors.get(n) for payload in payloads for n in payload.descriptors)
        facts = {
            "block_sites": self.tally((self._origins.of_block(*b[:2]), b.size) for b in blocks),
            "sites": self.tally((self._origins.of_object(one), 1) for one in objects),
            "handles": sorted(set(filter(None, handles))),
        }
        if self._origins.has_objects and not facts["sites"] and grew:
            strays = filed_elsewhere(self._heap, row)
            facts["sites"] = self.tally((self._origins.of_object(one), 1) for one in strays)
        return {name: fact for name, fact in facts.items() if fact}

    def unclaimed(self, claimed: set[int]) -> list[dict[str, Any]]:
        """What the window saw allocated and not freed, that is no tensor, array or object."""
        blocks = self._origins.blocks
        objects = set(map(id, self._heap.objects)) if blocks else set()
        return self.tally(
            (stack, size)
            for address, (size, stack) in blocks.items()
            if address not in claimed and address not in objects
        )

    def tally(self, weighed: Iterable[tuple[Stack | None, int]]) -> list[dict[str, Any]]:
        by_stack: dict[Stack, list[int]] = defaultdict(list)
        for stack, weight in weighed:
            if stack:
                by_stack[stack].append(weight)
        by_line: dict[Stack, list[tuple[int, int, Stack, Stack]]] = defaultdict(list)
        for stack, weights in by_stack.items():
            users, library = self._origins.site(stack)
            if users or library:
                by_line[users[:1] or library].append((sum(weights), len(weights), users, library))
        sites: list[dict[str, Any]] = []
        for variants in by_line.values():
            _, _, users, library = max(variants)
            sites.append(
                {
                    "weight": sum(variant[0] for variant in variants),
                    "count": sum(variant[1] for variant in variants),
                    "users": [[*frame, linecache.getline(*frame).strip()[:200]] for frame in users],
                    "library": library[0] if library else None,
                }
            )
        return sorted(sites, key=lambda site: -site["weight"])[:MAX_SITES]
