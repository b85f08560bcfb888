"""The copy's whole life: walk the heap, compare with the snapshot before, write what changed."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

from ..heap.kinds import Kinds
from ..heap.payload import Reader
from ..heap.readers import standard_readers
from ..heap.roots import Roots, Scope
from ..heap.table import Row, describe, fold
from ..heap.walk import MAX_OBJECTS, MAX_WALK_SECONDS, Heap
from ..heap.weights import Weights
from ..journal import Journal
from .depth import Account, Depth
from .origins import Origins
from .sites import Sites
from .tables import Relay, Table, Totals, most_changed
from .windows import Window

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
    # Without it, the whole heap is walked.
    depth: Depth | None = None


class _Tracked:
    """What gc knew of before the snapshot made any object.

    Listing them writes to every page of the heap, so it is put off until a walk needs them.
    """

    def __init__(self, scope: Scope | None) -> None:
        # In a scope, the older objects are frozen already, and are to stay out of the list.
        self._in_scope = gc.get_objects() if scope else None
        if self._in_scope is None:
            gc.freeze()
        self.count = gc.get_freeze_count() if self._in_scope is None else len(self._in_scope)

    def listed(self) -> list[object]:
        if self._in_scope is not None:
            return self._in_scope
        ours = set(map(id, newer := gc.get_objects()))
        ours.update((id(ours), id(newer)))
        gc.unfreeze()
        everything = gc.get_objects()
        return list(compress(everything, map(not_, map(ours.__contains__, map(id, everything)))))


class _Survey:
    """One walk, weighed."""

    def __init__(
        self, request: Request, tracked: list[object], descriptors: dict[int, str], is_whole: bool
    ) -> None:
        sources = (standard_readers, *request.readers)
        kinds = Kinds([reader for source in sources for reader in source()], request.sizer_path)
        self.depth = "whole" if is_whole else "own"
        self.heap = Heap(kinds, MAX_OBJECTS, MAX_WALK_SECONDS)
        self.heap.walk(tracked, Roots(request.scope), is_whole)
        self.weights = Weights(self.heap, descriptors)

    @cached_property
    def rows(self) -> dict[str, Row]:
        """Naming attributes gives instances a dict, which a later walk would weigh."""
        return {row.key: row for row in fold(self.heap, self.weights)}

    @property
    def totals(self) -> Totals:
        return {key: row.totals for key, row in self.rows.items()}


def take_snapshot(request: Request, descriptors: dict[int, str]) -> None:
    started = time.process_time()
    journal = Journal(request.journal_path, **request.header)
    try:
        _inspect(request, journal, descriptors, _Tracked(request.scope), started)
    except Exception as error:
        journal.event("fault", message=f"a snapshot failed ({type(error).__name__}: {error})")


def _inspect(
    request: Request,
    journal: Journal,
    descriptors: dict[int, str],
    tracked: _Tracked,
    started: float,
) -> None:
    origins = Origins()
    for window in request.windows:
        window.read(origins)
    survey, earlier = _look(request, tracked, descriptors)
    heap, weights, rows = survey.heap, survey.weights, survey.rows
    before = earlier.rows if earlier else {}
    if request.census:
        chosen = sorted(rows, key=lambda key: -rows[key].totals[0])[:_LARGEST_ROWS]
    else:
        chosen = most_changed(survey.totals, before) if earlier else []

    sites = Sites(heap, origins, descriptors)
    for key in chosen:
        row = rows.get(key)
        grew = row is not None and row.totals[0] > before.get(key, [0])[0]
        facts = {**describe(heap, weights, row), **sites.of_row(row, grew)} if row else {}
        chain = [step.split("\t") for step in key.split("\n")]
        journal.event("row", chain=chain, before=before.get(key), now=row and row.totals, **facts)
    unowned = weights.unowned_descriptors
    journal.event(
        "summary",
        earlier_step=earlier.step if earlier else None,
        time=time.monotonic(),
        objects=len(heap.objects),
        tracked=tracked.count,
        depth=survey.depth,
        partial=heap.is_partial,
        unowned_descriptors=Counter(unowned.values()),
        descriptor_sites=sites.tally((origins.descriptors.get(number), 1) for number in unowned),
        native_sites=sites.unclaimed(weights.addresses),
        seconds=round(time.process_time() - started, 3),
    )


def _look(
    request: Request, tracked: _Tracked, descriptors: dict[int, str]
) -> tuple[_Survey, Table | None]:
    """A survey, and the table of an earlier one that went as deep."""
    step, depth = request.header["step"], request.depth
    relay = Relay(request.table_path, request.earlier)
    surveys = []
    wants_whole = True
    if depth and not depth.is_whole:
        own = _Survey(request, [], descriptors, is_whole=False)
        surveys.append(own)
        account = Account(step, depth.levels(), own.weights.totals(own.heap))
        before = relay.take("account")
        if before:
            depth.decide(Account(*before), account)
        relay.give("account", account)  # only now, so that the next copy decides after this one
        wants_whole = depth.is_whole if before else depth.is_whole_baseline_wanted()
    if wants_whole:
        surveys.insert(0, _Survey(request, tracked.listed(), descriptors, is_whole=True))
    if request.census:
        return surveys[0], None

    for survey in surveys:
        relay.give(survey.depth, Table(step, survey.totals))
    # The newest snapshot first, at either depth: intervals that overlap would count a rise twice.
    for source in (relay._replace(earlier=[one]) for one in request.earlier):
        for survey in surveys:
            if earlier := source.take(survey.depth):
                # Which descriptors have an owner is for the deepest walk to say.
                survey.weights.unowned_descriptors = surveys[0].weights.unowned_descriptors
                return survey, Table(*earlier)
    return surveys[0], None
