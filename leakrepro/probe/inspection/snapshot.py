"""Takes one snapshot in a frozen copy: walks the heap, and writes what changed since the last."""

from __future__ import annotations

import contextlib
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..heap.other_holders import other_holders, public_ways
from ..heap.path_rows import HeapRow, describe
from ..heap.payload import Reader
from ..heap.roots import RootScope
from ..heap.type_summary import summarize_types
from ..heap.walk import MAX_OBJECTS
from ..recording.journal import Journal
from ..settings import COPY_SECONDS
from ..source.row_facts import RowFacts
from . import clone
from .allocation_sites import AllocationSites
from .budget import Budget, OverBudget
from .heap_survey import LIBRARIES, OWN, SAMPLE, WHOLE, Survey, Surveyor
from .page_dropping import drop_free_pages
from .totals_handoff import SavedTotals, TotalsHandoff, most_changed
from .traced_allocations import TracedAllocations
from .tracing_windows import Window
from .walk_depth import Account, WalkDepth

_LARGEST_ROWS = 40
# An object's page, and the walk's tables about it.
_BYTES_AN_OBJECT = 160
# The tables alone, for each of the interpreter's blocks, about half of which a walk reaches.
_TABLE_BYTES_A_BLOCK = 30
# More of the program's own objects than this are sampled, however much memory there is.
_MOST_OBJECTS_IN_FULL = 1_000_000
# A copy that has not looked at its budget for this long is stuck.
_SECONDS_OF_SILENCE = 30
_POLL_SECONDS = 0.01
# For the summary by type and the other holders together, in CPU time.
_SECONDS_FOR_EXTRAS = 2.0


class Request(NamedTuple):
    """All that a copy needs to know to take its snapshot."""

    journal_path: str
    header: dict[str, Any]
    # Where this snapshot's table goes, and the earlier ones' with their writers, newest first.
    table_path: str
    earlier: Sequence[tuple[str, int]]
    sizer_path: str
    readers: Sequence[Callable[[], Iterable[Reader]]]
    windows: Sequence[Window]
    # List the largest groups of objects, in place of those that changed.
    lists_largest: bool
    scope: RootScope | None = None
    depth: WalkDepth | None = None
    # Without one, as in a trial, the whole heap is walked at once.
    budget: Budget | None = None
    python_bytes: int = 0
    # How long the job may be kept waiting, while the copy drops the data that it is to write over.
    hold_seconds: float = 0.0


def take_snapshot(request: Request, copy: clone.Copy) -> None:
    """The copy's main function. It leaves the outcome in the copy's stage."""
    surveyor = Surveyor(request.readers, request.sizer_path, request.scope, copy.descriptors)
    if request.budget and not request.budget.claim():
        copy.stage = clone.FOUND_NO_ROOM
        return
    snapshot = _Snapshot(request, copy, surveyor)
    try:
        snapshot.take()
    except (OverBudget, MemoryError):
        copy.stage = clone.OVER_BUDGET
        return
    except Exception as error:
        message = f"a snapshot failed ({type(error).__name__}: {error})"
        snapshot.journal.event("fault", message=message)
    copy.stage = clone.DONE
    # The snapshot is whole by now. Nobody waits for these, and no failure of theirs matters.
    with contextlib.suppress(OverBudget, Exception):
        snapshot.add_extras()


class _Snapshot:
    def __init__(self, request: Request, copy: clone.Copy, surveyor: Surveyor) -> None:
        self._request = request
        self._copy = copy
        self._surveyor = surveyor
        self._handoff = TotalsHandoff(request.table_path, request.earlier, self._wait)
        self._deadline = time.monotonic() + COPY_SECONDS
        self._hold_until = time.monotonic() + request.hold_seconds
        self._is_optional = False
        self._left_out_libraries = False
        self._written: Survey | None = None
        self._multiplied: list[HeapRow] = []
        self._cpu_deadline = float("inf")

    @cached_property
    def journal(self) -> Journal:
        """The snapshot's file, opened late so that a copy which is made again leaves none."""
        return Journal(self._request.journal_path, **self._request.header)

    def take(self) -> None:
        request, traced = self._request, TracedAllocations()
        if not request.hold_seconds:
            self._let_the_job_go()
        for window in request.windows:
            window.in_copy()
        surveys = self._own_surveys() if request.budget else []
        self._let_the_job_go()
        journal = self.journal
        for window in request.windows:
            window.read(traced, self._check)
        survey, earlier = self._compare(self._deeper_survey(surveys) + surveys)

        heap, sizes, rows = survey.heap, survey.sizes, survey.rows
        before = earlier.rows if earlier else {}
        if request.lists_largest:
            chosen = sorted(rows, key=lambda key: -rows[key].totals[0])[:_LARGEST_ROWS]
        else:
            chosen = most_changed(survey.totals, before) if earlier else []
        sites = AllocationSites(heap, traced, self._copy.descriptors)
        multiplied = {
            key for key in chosen if key in rows and rows[key].totals[0] > before.get(key, [0])[0]
        }
        in_source = RowFacts(heap, [rows[key] for key in multiplied] if earlier else [])
        for key in chosen:
            self._check()
            row, grew = rows.get(key), key in multiplied
            facts = {**describe(heap, sizes, row), **sites.of_row(row, grew)} if row else {}
            if row and earlier:
                facts = in_source.of_row(row, facts) | facts
            if row and grew:
                self._multiplied.append(row)
            chain = [step.split("\t") for step in key.split("\n")]
            now = row and row.totals
            journal.event("row", chain=chain, before=before.get(key), now=now, **facts)
        unowned = sizes.unowned_descriptors
        journal.event(
            "summary",
            earlier_step=earlier.step if earlier else None,
            time=time.monotonic(),
            objects=len(heap.objects),
            tracked=self._surveyor.tracked.count,
            depth=survey.depths[0],
            partial=heap.is_partial,
            left_out_libraries=self._left_out_libraries,
            unowned_descriptors=Counter(unowned.values()),
            descriptor_sites=sites.tally((traced.descriptors.get(one), 1) for one in unowned),
            native_sites=sites.unclaimed(sizes.addresses),
            seconds=round(self._copy.cpu_seconds, 3),
            cost=self._copy.peak_cost or None,
        )
        self._written = survey

    def add_extras(self) -> None:
        """Appends the other holders of the rows that multiplied, and the summary by type."""
        survey, depth = self._written, self._request.depth
        # Where copies take turns, these would delay the next snapshot.
        if not (survey and depth and self._request.budget) or depth.must_take_turns:
            return
        self._is_optional = True
        self._cpu_deadline = time.process_time() + _SECONDS_FOR_EXTRAS
        for row, holders in other_holders(survey.heap, self._multiplied[:_LARGEST_ROWS]):
            self.journal.event("holders", chain=row.chain, others=holders)
        for chain, public in public_ways(survey.heap, self._multiplied[:_LARGEST_ROWS]):
            self.journal.event("public", chain=chain, public=public)
        # Last, so that a reader which finds it knows that the holders are complete.
        self.journal.event("types", rows=summarize_types(survey.heap, survey.sizes))

    def _own_surveys(self) -> list[Survey]:
        """Walks the program's own objects: a sample first, and then all of them if they fit."""
        drop_free_pages()
        most = min(self._allowance // 2 // _BYTES_AN_OBJECT, _MOST_OBJECTS_IN_FULL)
        sample = self._surveyor.survey(SAMPLE, most, self._check)
        if (
            self._request.lists_largest
            or OWN in sample.depths
            or sample.heap.estimated_objects > most
        ):
            return [sample]
        return [*self._if_affordable(lambda: self._surveyor.survey(OWN, most, self._check)), sample]

    def _deeper_survey(self, own: list[Survey]) -> list[Survey]:
        """Walks the libraries too, if the program's own objects explain too little. Else empty."""
        request, depth = self._request, self._request.depth
        if not own:
            return [self._surveyor.survey(WHOLE, MAX_OBJECTS, self._check)]
        if request.lists_largest:
            return []
        before = None
        if depth and not depth.is_whole:
            held = own[0].sizes.totals(own[0].heap)
            account = Account(request.header["step"], depth.levels(self._wait), held)
            if before := self._handoff.take("account"):
                depth.decide(Account(*before), account)
            # Only now, so that the next copy decides after this one.
            self._handoff.give("account", account)
            if before and not depth.is_whole:
                return []
        if depth is None or depth.may_walk_libraries:
            found = self._if_affordable(lambda: self._library_survey(own[0], is_first=not before))
            if found:
                return list(filter(None, found))
        if depth and depth.may_walk_libraries:
            depth.went_over_budget(is_alone=not (request.budget and request.budget.is_shared))
        self._left_out_libraries = bool(depth and depth.is_whole)
        return []

    def _library_survey(self, own: Survey, is_first: bool) -> Any:
        """Walks the libraries once the earlier copies have ended. None if that is not needed."""
        depth = self._request.depth
        if depth and is_first and not depth.is_whole_baseline_wanted(self._wait):
            return None
        # One at a time: the copies of a process share one allowance.
        while any(clone.is_running(pid) for _, pid in self._request.earlier):
            self._stay_alive()  # the copy that is at work measures for all
            time.sleep(_POLL_SECONDS)
        if self._request.budget:
            self._request.budget.forget_pace()
        if depth and not depth.may_walk_libraries:
            raise OverBudget
        needed = self._request.python_bytes + _TABLE_BYTES_A_BLOCK * sys.getallocatedblocks()
        fits = OWN in own.depths and needed < self._allowance
        survey = self._surveyor.survey(WHOLE if fits else LIBRARIES, MAX_OBJECTS, self._check)
        survey.rows  # noqa: B018  (folding costs memory too)
        return survey

    def _compare(self, surveys: list[Survey]) -> tuple[Survey, SavedTotals | None]:
        """Picks the deepest survey that an earlier snapshot can match, with that one's totals."""
        if self._request.lists_largest:
            return surveys[0], None
        by_depth = {depth: survey for survey in surveys for depth in survey.depths}
        for depth, survey in by_depth.items():
            self._handoff.give(depth, SavedTotals(self._request.header["step"], survey.totals))
        # The newest snapshot first, at any depth: intervals that overlap would count a rise twice.
        for source in (self._handoff._replace(earlier=[one]) for one in self._request.earlier):
            for depth, survey in by_depth.items():
                if earlier := source.take(depth):
                    source.discard(by_depth)
                    # Which descriptors have an owner is for the deepest walk to say.
                    survey.sizes.unowned_descriptors = surveys[0].sizes.unowned_descriptors
                    return survey, SavedTotals(*earlier)
        return surveys[0], None

    @property
    def _allowance(self) -> int:
        return self._request.budget.allowance.size if self._request.budget else sys.maxsize

    def _if_affordable(self, survey: Callable[[], Survey]) -> list[Survey]:
        self._is_optional = True
        try:
            return [survey()]
        except (OverBudget, MemoryError):
            return []
        finally:
            self._is_optional = False

    def _let_the_job_go(self) -> None:
        if self._copy.stage == clone.BORN:
            self._copy.detach()
            if self._request.budget:
                self._request.budget.hold()
            self._copy.stage = clone.RUNNING

    def _check(self) -> None:
        if time.monotonic() > self._hold_until:
            self._let_the_job_go()
        if time.process_time() > self._cpu_deadline:
            raise OverBudget
        self._stay_alive()
        if self._request.budget:
            self._request.budget.check(self._copy, self._is_optional)

    def _stay_alive(self) -> None:
        if time.monotonic() < self._deadline:
            signal.alarm(_SECONDS_OF_SILENCE)

    def _wait(self) -> None:
        self._check()
        time.sleep(_POLL_SECONDS)
