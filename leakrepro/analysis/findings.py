"""Turns the readings that leak into findings, each with a forecast of when it runs out."""

from __future__ import annotations

import hashlib

import numpy as np

from leakrepro.analysis import frameworks
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.results import Exhaustion, Finding, Stair
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.trends.trend import Shape
from leakrepro.probe.resources import RESOURCES
from leakrepro.record.events import DeviceUsed
from leakrepro.record.journal_reader import JournalReader


def make_findings(machine: JournalReader | None, explanations: list[Explanation]) -> list[Finding]:
    """The findings of one node. They are made together, since they use up the same memory."""
    leaks = [explanation.reading for explanation in explanations]
    return [_finding(machine, explanation, leaks) for explanation in explanations]


def _finding(
    machine: JournalReader | None, explanation: Explanation, leaks: list[Reading]
) -> Finding:
    reading, explained = explanation.reading, explanation.explained
    trend, line = reading.trend, reading.trend.line
    kind = reading.cause or reading.shape.value
    periodic = trend.shape is Shape.PERIODIC
    return Finding(
        rank=reading.source.processes[0].rank,
        process=reading.source.kind,
        resource=reading.resource,
        kind=kind,
        per_step=line.slope if reading.source.timeline.has_steps else None,
        per_second=_per_second(reading),
        interval=(line.slope - line.margin, line.slope + line.margin),
        fingerprint=_fingerprint(explanation),
        signal=reading.signal,
        device=reading.device,
        stair=Stair(trend.size, trend.period) if periodic and trend.size and trend.period else None,
        runs_out=_exhaustion(machine, reading, leaks),
        suspects=explanation.suspects,
        explained=explained,
        unexplained=None if explained is None else 1 - explained,
        by_type=explanation.by_type,
        after_steps=reading.source.timeline.is_final_phase,
    )


def _fingerprint(explanation: Explanation) -> str:
    reading = explanation.reading
    parts = (reading.resource, reading.source.kind, explanation.identity or reading.cause or "")
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _per_second(reading: Reading, more: float = 0.0) -> float:
    line = reading.trend.line
    return (line.slope + more) / reading.source.timeline.seconds_each(line.start)


def _exhaustion(
    machine: JournalReader | None, reading: Reading, leaks: list[Reading]
) -> Exhaustion | None:
    room = room_left(machine, reading)
    if room is None:
        return None
    limit, free = room
    drains = (other for other in leaks if _draws_on_same(reading, other))
    seconds = max(free, 0.0) / sum(_per_second(one, one.rounding) for one in drains)
    timeline = reading.source.timeline
    steps = seconds / timeline.seconds_each(reading.trend.line.start)
    step = int(timeline.positions[-1] + steps) if timeline.has_steps else None
    return Exhaustion(limit, step, seconds)


def _draws_on_same(reading: Reading, other: Reading) -> bool:
    row = RESOURCES[reading.resource]
    if row.process_limit:
        return other is reading
    if other.resource in row.limit_shared_with:
        return True
    return (other.resource, other.device) == (reading.resource, reading.device)


def room_left(machine: JournalReader | None, reading: Reading) -> tuple[float, float] | None:
    """The limit of the reading's resource, and what was left of it at the last step."""
    journals = [process.inside for process in reading.source.processes if process.inside]
    if counter := RESOURCES[reading.resource].process_limit:
        limit = sum(journal.latest(counter) or 0 for journal in journals)
        return (limit, limit - float(reading.series.y[-1])) if limit > 0 else None

    pool = reading.device if reading.resource == "gpu" else reading.resource
    if machine and f"{pool}.free" in machine.columns:
        free = machine.column(f"{pool}.free")
        known = np.isfinite(free)
        # The next sample may be from after the job let go of its memory.
        before = known & (machine.column("time") <= reading.source.timeline.times[-1])
        left = float(free[before if before.any() else known][-1])
        return machine.latest(f"{pool}.total") or 0.0, left + _cached(reading)
    for device in (event for journal in journals for event in journal.events(DeviceUsed)):
        if reading.device in (device.uuid, frameworks.device_name(frameworks.allocator_of(device))):
            return device.total, device.total - float(reading.series.y[-1])
    return None


def _cached(reading: Reading) -> float:
    """What the GPU's allocator has reserved and not handed out, which the job can still use."""
    journal = reading.source.processes[0].inside
    if journal is None or reading.resource != "gpu" or reading.cause:
        return 0.0
    return sum(
        (journal.latest(f"{frameworks.allocator_of(device)}.reserved") or 0.0)
        - (journal.latest(f"{frameworks.allocator_of(device)}.allocated") or 0.0)
        for device in journal.events(DeviceUsed)
        if device.uuid == reading.device
    )
