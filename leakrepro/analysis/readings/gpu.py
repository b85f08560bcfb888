"""Reads GPU memory: allocated is retention, reserved alone fragmentation, driver alone neither."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from leakrepro import units
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import MIB, Reading, read, read_growth
from leakrepro.analysis.results import GpuCoverage, Note
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Bar, find_growth
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.run import Run

# The allocator reserves 2 or 20 MiB at a time, and the driver counts in pages of 2 MiB.
LEAST_RESERVED_GROWTH = 64 * MIB
LEAST_DRIVER_GROWTH = 6 * MIB


def read_gpu(source: Source, bar: Bar) -> Iterator[Reading]:
    uuids = {
        f"cuda{device['index']}": device["uuid"]
        for process in source.processes
        for track in process.tracks
        for device in track.events("device")
    }
    allocators = _prefixes(source.columns, ".allocated")
    for name in allocators:
        reading = _read_allocator(source, name, bar)
        if reading:
            yield replace(reading, device=uuids.get(name) or name.replace("cuda", "cuda:"))

    reserved = source.series(*(f"{name}.reserved" for name in allocators)) if allocators else None
    for uuid in _prefixes(source.columns, ".driver"):
        driver_bar = Bar(bar.slope, LEAST_DRIVER_GROWTH)
        read_driver = read if reserved is None else read_growth
        driver = source.series(f"{uuid}.driver")
        reading = read_driver(source, "gpu", "GPU driver", driver, driver_bar)
        if reading is None:
            continue
        if reserved is None:
            yield replace(reading, device=uuid)
        elif reading.trend.leaks and reading.trend.line.growth > 2 * reading.rise_of(reserved):
            yield replace(reading, device=uuid, cause="outside-allocator")


def _read_allocator(source: Source, name: str, bar: Bar) -> Reading | None:
    allocated = read(source, "gpu", "GPU allocated", source.series(f"{name}.allocated"), bar)
    if allocated is None or allocated.trend.leaks:
        return allocated
    reserved_bar = Bar(bar.slope, LEAST_RESERVED_GROWTH)
    series = source.series(f"{name}.reserved")
    reserved = read_growth(source, "gpu", "GPU reserved", series, reserved_bar)
    if reserved and reserved.trend.leaks and reserved.rise > 3 * reserved.rise_of(allocated.series):
        return replace(reserved, cause="fragmentation")
    return allocated


def _prefixes(columns: set[str], suffix: str) -> list[str]:
    return sorted(name.removesuffix(suffix) for name in columns if name.endswith(suffix))


def gpu_coverage(run: Run) -> GpuCoverage:
    columns = {name for track in run.tracks for name in track.columns}
    gap = run.machine.header["gpu_gap"] if run.machine else "the sampler did not run"
    unmatched = "NVML lists none of this job's processes, as happens in a container"
    has_driver = bool(_prefixes(columns, ".driver"))
    if _prefixes(columns, ".allocated"):
        driver = "NVML" if has_driver else f"no driver figure ({gap or unmatched})"
        return GpuCoverage(True, f"torch's allocator and {driver}")
    if has_driver:
        return GpuCoverage(True, "NVML")
    return GpuCoverage(False, gap or f"{unmatched} or when no GPU is used")


def attributed_devices(run: Run) -> set[str]:
    """Those on which the driver names one of our processes."""
    return set(_prefixes({name for track in run.tracks for name in track.columns}, ".driver"))


def read_whole_devices(
    machine: JournalReader, attributed: set[str], timeline: Timeline, bar: Bar
) -> Iterator[Note]:
    """Growth on a device where the driver names none of our processes. It blames no rank."""
    for uuid in _prefixes(set(machine.columns), ".used"):
        if uuid in attributed:
            continue
        series = timeline.series(machine, machine.column(f"{uuid}.used"))
        trend = find_growth(series, Bar(bar.slope, LEAST_DRIVER_GROWTH))
        if trend and trend.leaks:
            yield Note(
                "gpu-unattributed",
                f"{uuid} as a whole rose {units.size(trend.line.growth)}; NVML does not say in "
                "which process, and it may be another job's",
                resource="gpu",
            )
