"""Reads every resource but the GPU. No one counter shows host memory, so it compares them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.readings.flight_recorder import after_the_fill
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import Reading, read, read_growth
from leakrepro.analysis.readings.resident import (
    PAGES,
    beyond_the_heap,
    rises_with,
    with_rising_tops,
)
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.inspection_overhead import without_inspection_overhead
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.trend import Bar, Shape
from leakrepro.analysis.verdict import Evidence
from leakrepro.probe import resources
from leakrepro.probe.resources import (
    ANONYMOUS_RSS,
    LEAST_PAGE_GROWTH,
    PINNED_MEMORY,
    RESOURCES,
    SHARED_FILES,
    SHARED_MEMORY,
    UNSHARED_PAGES,
)

# Any other resource in the table is read from the sum of its counters.
_WITH_OWN_READER = ("host", "gpu", "shm")


def read_host(source: Source, bar: Bar) -> Iterator[Reading | Remark]:
    """A resource may get several readings, each of another signal."""
    page_bar = Bar(bar.slope, max(bar.growth, LEAST_PAGE_GROWTH))
    yield from _private_memory(source, bar, page_bar)
    yield from _shared_memory(source, _bar_of("shm", bar))
    yield from _mapped_files(source, page_bar)
    for name, row in RESOURCES.items():
        if name not in _WITH_OWN_READER:
            series = source.series(*row.counters)
            if reading := read(source, row.name, name, series, _bar_of(name, bar)):
                yield reading


def _bar_of(resource: str, bar: Bar) -> Bar:
    row = RESOURCES[resource]
    if row.is_count:  # --threshold is in bytes
        return Bar(0, row.least_growth, jump=1)
    return Bar(bar.slope, max(bar.growth, row.least_growth))


def _private_memory(source: Source, bar: Bar, page_bar: Bar) -> Iterator[Reading | Remark]:
    columns = source.columns
    sees_malloc, signal = resources.sees_malloc(columns), resources.heap_signal(columns)
    in_use = without_inspection_overhead(source.series(*signal.counters), source)
    if heap := read(source, "host", signal.name, in_use, bar):
        yield after_the_fill(with_rising_tops(replace(heap, footprint=PAGES)))
    read_pages = read_growth if sees_malloc else read
    resident = read_pages(source, "host", ANONYMOUS_RSS.name, source.series(*PAGES), page_bar)
    if resident and resident.trend.rises:
        yield from beyond_the_heap(resident, in_use, sees_malloc)
    elif resident:
        yield resident  # without malloc's counter, its coarser bar is what "clean" is worth
    pinned = source.series(*PINNED_MEMORY.counters)
    yield from filter(
        None,
        [
            _copy_on_access(source, page_bar),
            read_growth(source, "host", PINNED_MEMORY.name, pinned, page_bar),
        ],
    )


def _copy_on_access(source: Source, bar: Bar) -> Reading | None:
    """Finds a forked worker that keeps copying its parent's pages, which RSS does not show."""
    if source.kind != "worker":
        return None
    shared = source.series("shared_dirty")
    if not len(shared):
        return None
    reading = read(
        source, "host", UNSHARED_PAGES.name, Series(shared.x, shared.y[0] - shared.y), bar
    )
    private = source.series("private_dirty")
    if reading is None or reading.rise_of(private) < thresholds.ACCOUNTS_FOR * reading.rise:
        return None
    trend = reading.trend
    if trend.shape is Shape.SLOWING and trend.line.slowdown > thresholds.SLOWING_OF_COPYING:
        reading = reading.given(Evidence.SLOWS_BY_NATURE)
    # Any forked worker copies some pages, and none can copy more than its parent has.
    return replace(reading, cause="copy-on-access") if reading.leaks else None


def _shared_memory(source: Source, bar: Bar) -> Iterator[Reading | Remark]:
    shared, pinned = source.series(*SHARED_MEMORY.counters), source.series(*PINNED_MEMORY.counters)
    if len(pinned):  # the kernel counts it as shared, though it is in no /dev/shm
        shared = Series(shared.x, shared.y - np.interp(shared.x, pinned.x, pinned.y))
    reading = read_growth(source, "shm", SHARED_MEMORY.name, shared, bar)
    if reading and rises_with(reading, source.series("mapped")):
        yield reading
    elif reading:
        yield reading.remark("preallocated/shared", rise=reading.rise)
    files = source.series(*SHARED_FILES.counters)
    if reading := read_growth(source, "shm", SHARED_FILES.name, files, bar):
        yield replace(reading, cause="shm-files")


def _mapped_files(source: Source, bar: Bar) -> Iterator[Remark]:
    reading = read_growth(source, "host", "mapped files", source.series("file"), bar)
    if reading:
        yield reading.remark("mapped-files", rise=reading.rise)
