"""Explains a rise of resident memory that the heap in use does not account for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.readings.process_series import Source, total
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.inspection_overhead import without_inspection_overhead
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.slope import Line
from leakrepro.analysis.trends.trend import Bar, Shape, Trend, find_growth
from leakrepro.analysis.verdict import Evidence
from leakrepro.probe.resources import ANONYMOUS_RSS, LEAST_PAGE_GROWTH, MIB
from leakrepro.record.journal_reader import JournalReader

# A process's private memory, as the kernel counts it.
PAGES = (*ANONYMOUS_RSS.counters, "swap")
# All that malloc has taken from the kernel, and Python's small objects.
_KNOWN_HEAPS = ("arena", "python")
_HUGE_PAGE = 2 * MIB


def beyond_the_heap(
    resident: Reading, in_use: Series, sees_malloc: bool
) -> Iterator[Reading | Remark]:
    source = resident.source
    maps_more = rises_with(resident, source.series("data"))
    doubts = [] if maps_more else [Evidence.NOTHING_NEWLY_MAPPED]
    is_mostly_beyond = resident.rise > thresholds.RSS_OVER_HEAP * resident.rise_of(in_use)
    if not sees_malloc:
        yield from [resident.given(*doubts)] if is_mostly_beyond else ()
        return

    outside = outside_malloc(source, resident.rose_from)
    most = thresholds.ACCOUNTS_FOR * resident.rise
    malloc_grew = resident.rise_of(source.series("arena")) >= most
    if not is_mostly_beyond:
        # The heap's growth may be bounded, and hide a second one behind it.
        is_large = resident.rise_of(outside) > thresholds.ESTIMATE_ERROR * resident.rise
        if is_large and (trend := find_growth(outside, resident.bar)):
            doubts += [] if trend.is_sustained else [Evidence.BRIEF]
            yield replace(resident.given(*doubts), cause="outside-malloc")
    elif resident.rise_of(outside) >= most or (maps_more and not malloc_grew):
        yield replace(resident.given(*doubts), cause="outside-malloc")
    elif not (maps_more and malloc_grew):
        if resident.trend.is_sustained:
            yield resident.remark("preallocated/private", rise=resident.rise)
    elif resident.trend.line.growth >= _least_fragmentation(source):
        yield replace(resident, cause="fragmentation")
    elif resident.trend.is_sustained:
        yield resident.remark("small/free-space", rise=resident.rise)


def with_rising_tops(heap: Reading) -> Reading:
    """A sawtooth has not stopped while its teeth take the process to new highs.

    Samples may miss a tooth's tip, but the pages that it needed stay.
    """
    # A first tooth may take more than half of the run, and is higher than its own beginning.
    is_repeated = (heap.trend.period or np.inf) < heap.series.span / thresholds.LEAST_REGULAR_STAIRS
    if heap.trend.shape is not Shape.SAWTOOTH or not is_repeated:
        return heap
    middle, pages = heap.series.at_share(0.5), heap.source.series(*PAGES)
    gain = min(_gain_of_the_top(one, middle) for one in (heap.series, pages))
    if gain <= max(LEAST_PAGE_GROWTH, heap.bar.total_over(heap.series.span)):
        return heap
    slope = gain / (heap.series.end - middle)
    return replace(
        heap, trend=Trend(Shape.UNSETTLED, Line(slope, slope, slope, middle, heap.series.end))
    )


def _gain_of_the_top(series: Series, middle: float) -> float:
    earlier = series.x < middle
    if earlier.all() or not earlier.any():
        return 0.0
    return float(series.y[~earlier].max() - series.y[earlier].max())


def rises_with(reading: Reading, other: Series) -> bool:
    enough = reading.rise_of(other) >= thresholds.ACCOUNTS_FOR * reading.rise
    return enough and find_growth(other, Bar()) is not None


def outside_malloc(source: Source, start: float) -> Series:
    """The pages gained since `start` that neither malloc's space nor Python's can hold."""
    pages, heaps = source.series(*PAGES), source.series(*_KNOWN_HEAPS)
    if not (len(pages) and len(heaps)):
        return Series(pages.x, np.zeros(len(pages)))
    beyond = pages.y - np.interp(pages.x, heaps.x, heaps.y)
    time = source.timeline.time_at(start)
    untouched = sum(_untouched(one.inside, time) for one in source.processes if one.inside)
    return Series(pages.x, np.maximum(beyond - np.interp(start, pages.x, beyond) - untouched, 0))


def _untouched(journal: JournalReader, time: float) -> float:
    """The space that malloc is known to have taken by then without its pages being touched."""
    arena = journal.column("arena")
    beyond = total(journal, PAGES) - total(journal, _KNOWN_HEAPS)
    earlier = (journal.column("time") <= time) & np.isfinite(beyond)
    if not earlier.any():
        return 0.0
    arena, beyond = arena[earlier], beyond[earlier]
    taken_since = np.minimum(beyond - beyond[-1], arena[-1] - arena)
    return float(max(taken_since.max(), -beyond[-1]))


def _least_fragmentation(source: Source) -> float:
    in_use = without_inspection_overhead(source.series("heap"), source)
    trend = find_growth(in_use, Bar(thresholds.PINNING_BYTES))
    keeps_blocks = trend is not None and trend.is_sustained
    return thresholds.LEAST_PINNED_FRAGMENTATION if keeps_blocks else thresholds.LEAST_FRAGMENTATION


def rises_in_huge_pages(reading: Reading) -> bool:
    """Whether an allocator's every touch takes 2 MiB, which it then fills only in part."""
    gains = np.diff(reading.series.y) / _HUGE_PAGE
    whole = (gains > 0.5) & (np.abs(gains - gains.round()) < thresholds.HUGE_PAGE_SLACK)
    is_mostly_so = gains[whole].sum() > thresholds.ACCOUNTS_FOR * gains[gains > 0].sum()
    return reading.cause == "outside-malloc" and bool(is_mostly_so)
