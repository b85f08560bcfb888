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
    """For a rank with too few steps, samples or seconds to be judged."""
    steps, counted = timeline.steps, timeline.counted
    if steps is not None and steps >= MIN_STEPS:
        return Remark("short/samples", rank, steps=steps, counted=counted, length=_longer(steps))
    if steps is not None:
        return Remark("short/steps", rank, steps=steps, counted=counted, length=ADVISED_STEPS)
    if step_at:
        return Remark("short/line", rank, where=step_at)
    return Remark("short/time", rank, seconds=10 * MIN_SECONDS)


def for_open_reading(reading: Reading) -> Remark:
    """For a series that rises, but not yet in a way that proves a leak."""
    trend, line = reading.trend, reading.trend.line
    is_main = reading.source.kind == "main"
    signal = Remark("signal/main" if is_main else "signal/worker", name=reading.signal)
    unit, mend = reading.source.timeline.unit, _run_longer(reading)
    if trend.shape is Shape.SLOWING:
        return reading.remark(
            "unsettled/slowing", signal=signal, slope=line.slope, unit=unit, mend=mend
        )
    if trend.size and trend.period:
        return reading.remark("unsettled/few-stairs", signal=signal, size=trend.size, mend=mend)
    return reading.remark("unsettled/uneven", signal=signal, slope=line.slope, unit=unit, mend=mend)


def for_young_garbage(reading: Reading) -> Remark:
    """For a small rise without a holder, which may be garbage that is not collected yet."""
    rise, mend = reading.trend.line.growth, _run_longer(reading)
    return reading.remark("young-garbage", signal=reading.signal, rise=rise, mend=mend)


def _run_longer(reading: Reading) -> Remark:
    length, unit = _longer(reading.trend.line.end), reading.source.timeline.unit
    return Remark("run-longer", length=length, unit=unit)


def _longer(length: float) -> int:
    return units.round_figure(math.ceil(3 * length), 2)
