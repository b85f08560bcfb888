"""Reads GPU memory, and tells retention from fragmentation and from growth in the driver."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from leakrepro.analysis import frameworks
from leakrepro.analysis.readings.process_series import Source
from leakrepro.analysis.readings.reading import Reading, read, read_growth
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.thresholds import ACCOUNTS_FOR, LEAST_DRIVER_GROWTH, RSS_OVER_HEAP
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Bar, find_growth
from leakrepro.probe.resources import GPU_ALLOCATED, GPU_DRIVER, GPU_RESERVED
from leakrepro.record.events import DeviceUsed
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.run import Run


@dataclass(frozen=True)
class GpuSources:
    """Which GPU figures a run has."""

    has_allocator: bool
    # The devices on which the driver names one of the job's processes.
    attributed: list[str]
    # Whether the machine was sampled, and if so why NVML gave nothing.
    was_sampled: bool
    nvml_gap: str | None

    @property
    def measured(self) -> bool:
        return self.has_allocator or bool(self.attributed)


def read_gpu(source: Source, bar: Bar) -> Iterator[Reading]:
    uuids = {
        frameworks.allocator_of(device): device.uuid
        for process in source.processes
        for journal in process.journals
        for device in journal.events(DeviceUsed)
    }
    allocators = _prefixes(source.columns, ".allocated")
    for name in allocators:
        reading = _read_allocator(source, name, bar)
        if reading:
            yield replace(reading, device=uuids.get(name) or frameworks.device_name(name))

    reserved = source.series(*(f"{name}.reserved" for name in allocators)) if allocators else None
    for uuid in _prefixes(source.columns, ".driver"):
        driver_bar = Bar(bar.slope, LEAST_DRIVER_GROWTH)
        read_driver = read if reserved is None else read_growth
        driver = source.series(f"{uuid}.driver")
        reading = read_driver(source, "gpu", GPU_DRIVER.name, driver, driver_bar)
        if reading is None:
            continue
        if reserved is None:
            yield replace(reading, device=uuid)
        elif reading.leaks and reading.rise_of(reserved) < ACCOUNTS_FOR * reading.trend.line.growth:
            yield replace(reading, device=uuid, cause="outside-allocator")


def _read_allocator(source: Source, name: str, bar: Bar) -> Reading | None:
    allocated = read(source, "gpu", GPU_ALLOCATED.name, source.series(f"{name}.allocated"), bar)
    if allocated is None:
        return None
    allocated = replace(allocated, footprint=(f"{name}.reserved",))
    if allocated.leaks:
        return allocated
    reserved_bar = Bar(bar.slope, frameworks.LEAST_RESERVED_GROWTH)
    series = source.series(f"{name}.reserved")
    reserved = read_growth(source, "gpu", GPU_RESERVED.name, series, reserved_bar)
    if (
        reserved
        and reserved.leaks
        and reserved.rise > RSS_OVER_HEAP * reserved.rise_of(allocated.series)
    ):
        return replace(reserved, cause="fragmentation")
    return allocated


def _prefixes(columns: set[str], suffix: str) -> list[str]:
    return sorted(name.removesuffix(suffix) for name in columns if name.endswith(suffix))


def gpu_sources(run: Run) -> GpuSources:
    columns = {name for journal in run.journals for name in journal.columns}
    return GpuSources(
        has_allocator=bool(_prefixes(columns, ".allocated")),
        attributed=_prefixes(columns, ".driver"),
        was_sampled=run.machine is not None,
        nvml_gap=run.machine.header.gpu_gap if run.machine else None,
    )


def read_whole_devices(
    machine: JournalReader, sources: GpuSources, timeline: Timeline, bar: Bar
) -> Iterator[Remark]:
    """Growth on a device where the driver names none of our processes. It blames no rank."""
    for uuid in _prefixes(set(machine.columns), ".used"):
        if uuid in sources.attributed:
            continue
        series = timeline.series(machine, machine.column(f"{uuid}.used"))
        trend = find_growth(series, Bar(bar.slope, LEAST_DRIVER_GROWTH))
        if trend and trend.is_sustained:
            yield Remark("gpu-unattributed", resource="gpu", device=uuid, rise=trend.line.growth)
