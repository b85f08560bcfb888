"""Reads every resource but the GPU. No one counter shows host memory, so it compares them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakrepro.analysis.readings.flight_recorder import after_the_fill
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import MIB, Reading, read, read_growth
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.inspection_overhead import without_inspection_overhead
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.trend import Bar, Shape, find_growth
from leakrepro.probe import resources
from leakrepro.probe.resources import (
    ANONYMOUS_RSS,
    LEAST_PAGE_GROWTH,
    PINNED_MEMORY,
    RESOURCES,
    SHARED_MEMORY,
    UNSHARED_PAGES,
)

# Free space grows without end only between blocks that are kept. With none, malloc may still take
# some 100 MiB before it settles.
LEAST_FRAGMENTATION = 128 * MIB
LEAST_PINNED_FRAGMENTATION = 32 * MIB
# malloc's smallest block, at every second step.
_PINNING_BYTES = 16
# Python collects its younger generations after some 8,000 new containers.
_MOST_YOUNG_GARBAGE = MIB
# Any other resource in the table is read from the sum of its counters.
_WITH_OWN_READER = ("host", "gpu", "shm")


def read_host(source: Source, bar: Bar) -> Iterator[Reading | Remark]:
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
        return Bar(0, row.least_growth)
    return Bar(bar.slope, max(bar.growth, row.least_growth))


def _private_memory(source: Source, bar: Bar, page_bar: Bar) -> Iterator[Reading | Remark]:
    """The one reading that stands for the process's host memory: the worst of its signals."""
    columns = source.columns
    sees_malloc, signal = resources.sees_malloc(columns), resources.heap_signal(columns)
    in_use = without_inspection_overhead(source.series(*signal.counters), source)
    heap = read(source, "host", signal.name, in_use, bar)
    heap = heap and after_the_fill(heap)
    read_pages = read_growth if sees_malloc else read
    pages = source.series(*ANONYMOUS_RSS.counters, "swap")
    resident = read_pages(source, "host", ANONYMOUS_RSS.name, pages, page_bar)

    candidates = [heap]
    if resident and resident.rise > 3 * resident.rise_of(in_use):
        explained = _beyond_the_heap(resident, sees_malloc)
        if isinstance(explained, Remark):
            yield explained
        else:
            candidates.append(explained)
    elif not sees_malloc and resident and not resident.trend.may_leak:
        candidates.append(resident)  # its coarser bar is then what "clean" is worth
    candidates.append(_copy_on_access(source, page_bar))
    pinned = source.series(*PINNED_MEMORY.counters)
    candidates.append(read_growth(source, "host", PINNED_MEMORY.name, pinned, page_bar))

    readings = [reading for reading in candidates if reading]
    if readings:
        yield max(readings, key=_severity)


def may_be_young_garbage(reading: Reading) -> bool:
    """Whether the rise is small enough to be cycles that Python has not collected yet."""
    return reading.resource == "host" and reading.trend.line.growth < _MOST_YOUNG_GARBAGE


def _severity(reading: Reading) -> tuple[bool, bool, float, float]:
    trend = reading.trend
    return trend.leaks, trend.is_open, trend.line.slope * trend.may_leak, reading.bar.growth


def _beyond_the_heap(resident: Reading, sees_malloc: bool) -> Reading | Remark | None:
    """Explains a rise of resident memory that the heap in use does not account for."""
    if not resident.trend.leaks:
        return None if sees_malloc else resident
    if not _rises_with(resident, resident.source.series("data")):
        if not sees_malloc:
            # Other allocators take address space far ahead, and then fill it as a buffer would be.
            return replace(resident, trend=replace(resident.trend, shape=Shape.UNSETTLED))
        return resident.remark("preallocated/private", rise=resident.rise)
    if not sees_malloc:
        return resident
    if resident.rise_of(resident.source.series("arena")) < resident.rise / 2:
        return replace(resident, cause="outside-malloc")
    least = LEAST_PINNED_FRAGMENTATION if _keeps_blocks(resident.source) else LEAST_FRAGMENTATION
    if resident.trend.line.growth >= least:
        return replace(resident, cause="fragmentation")
    return resident.remark("small/free-space", rise=resident.rise)


def _keeps_blocks(source: Source) -> bool:
    in_use = without_inspection_overhead(source.series("heap"), source)
    trend = find_growth(in_use, Bar(_PINNING_BYTES))
    return trend is not None and trend.leaks


def _rises_with(reading: Reading, other: Series) -> bool:
    return bool(find_growth(other, Bar())) and reading.rise_of(other) >= reading.rise / 2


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
    if reading is None or reading.rise_of(source.series("private_dirty")) < reading.rise / 2:
        return None
    # It always slows, as fewer untouched pages are left.
    if reading.trend.shape is Shape.SLOWING and reading.trend.line.slowdown > 0.5:
        reading = replace(reading, trend=replace(reading.trend, shape=Shape.STEADY))
    return replace(reading, cause="copy-on-access") if reading.trend.leaks else None


def _shared_memory(source: Source, bar: Bar) -> Iterator[Reading | Remark]:
    shared, pinned = source.series(*SHARED_MEMORY.counters), source.series(*PINNED_MEMORY.counters)
    if len(pinned):  # the kernel counts it as shared, though it is in no /dev/shm
        shared = Series(shared.x, shared.y - np.interp(shared.x, pinned.x, pinned.y))
    reading = read_growth(source, "shm", SHARED_MEMORY.name, shared, bar)
    if reading is None:
        return
    if not _rises_with(reading, source.series("mapped")):
        yield reading.remark("preallocated/shared", rise=reading.rise)
    elif reading.trend.leaks:
        yield reading


def _mapped_files(source: Source, bar: Bar) -> Iterator[Remark]:
    reading = read_growth(source, "host", "mapped files", source.series("file"), bar)
    if reading:
        yield reading.remark("mapped-files", rise=reading.rise)
