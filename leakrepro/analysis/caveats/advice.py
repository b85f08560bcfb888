"""Works out why a rank's result is in doubt, and how long a run would settle it."""

from __future__ import annotations

import math

from leakrepro import units
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.timeline import MIN_SECONDS, MIN_STEPS, Timeline
from leakrepro.analysis.trends.trend import Shape

ADVISED_STEPS = 200


def for_short_run(rank: int, timeline: Timeline, step_at: str | None) -> Remark:
    steps, counted = timeline.steps, timeline.counted
    if steps is not None and steps >= MIN_STEPS:
        return Remark("short/samples", rank, steps=steps, counted=counted, length=_longer(steps))
    if steps is not None:
        return Remark("short/steps", rank, steps=steps, counted=counted, length=ADVISED_STEPS)
    if step_at:
        return Remark("short/line", rank, where=step_at)
    return Remark("short/time", rank, seconds=10 * MIN_SECONDS)


def for_open_reading(reading: Reading) -> Remark:
    trend, line = reading.trend, reading.trend.line
    signal = Remark(f"signal/{reading.source.kind}", name=reading.signal)
    facts = {"signal": signal, "unit": reading.source.timeline.unit, "length": _longer(line.end)}
    if trend.shape is Shape.SLOWING:
        return reading.remark("unsettled/slowing", slope=line.slope, **facts)
    if trend.size and trend.period:
        return reading.remark("unsettled/few-stairs", size=trend.size, **facts)
    return reading.remark("unsettled/uneven", slope=line.slope, **facts)


def for_young_garbage(reading: Reading) -> Remark:
    line, unit = reading.trend.line, reading.source.timeline.unit
    length = _longer(line.end)
    return reading.remark(
        "young-garbage", signal=reading.signal, rise=line.growth, length=length, unit=unit
    )


def _longer(length: float) -> int:
    return units.round_figure(math.ceil(3 * length), 2)
