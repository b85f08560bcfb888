"""Works out why a rank's result is in doubt, and how long a run would settle it."""

from __future__ import annotations

import math

from leakrepro import units
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.thresholds import MIN_SECONDS, MIN_STEPS
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Shape
from leakrepro.analysis.verdict import Evidence, doubt_in

ADVISED_STEPS = 200
_PAST_A_BOUND = 1.5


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


def for_open_reading(explanation: Explanation) -> Remark:
    """For a series that rises, but not yet in a way that proves a leak."""
    reading = explanation.reading
    trend, line, timeline = reading.trend, reading.trend.line, reading.source.timeline
    is_main = reading.source.kind == "main"
    signal = Remark("signal/main" if is_main else "signal/worker", name=reading.signal)
    unit, doubt = timeline.unit, doubt_in(reading.evidence)
    mend = Remark("run-longer", length=_longer(line.end), unit=unit)
    if timeline.is_final_phase:
        return reading.remark("unsettled/final-phase", signal=signal, rise=line.growth)
    if doubt is Evidence.BOUND_PLAUSIBLE and explanation.full_at:
        # Far enough past the limit to show a plateau.
        length = units.round_figure(
            math.ceil(_PAST_A_BOUND * max(explanation.full_at, line.end)), 2
        )
        return reading.remark("unreached-bound", signal=signal, length=length, unit=unit)
    if doubt is Evidence.MAY_BE_SET_UP:
        return reading.remark("unproven-loop", signal=signal, where=timeline.unproven_loop)
    if trend.is_sustained and doubt is Evidence.NOTHING_NEWLY_MAPPED:
        return reading.remark("unexplained-pages", signal=signal, rise=line.growth, mend=mend)
    if trend.is_sustained and doubt is Evidence.MAY_BE_GARBAGE:
        return reading.remark("young-garbage", signal=signal, rise=line.growth, mend=mend)
    if trend.shape is Shape.SLOWING:
        return reading.remark(
            "unsettled/slowing", signal=signal, slope=line.slope, unit=unit, mend=mend
        )
    if trend.size:
        return reading.remark("unsettled/few-stairs", signal=signal, size=trend.size, mend=mend)
    if trend.at is not None:
        return reading.remark(
            "unsettled/late", signal=signal, rise=line.growth, at=trend.at, unit=unit, mend=mend
        )
    return reading.remark("unsettled/uneven", signal=signal, slope=line.slope, unit=unit, mend=mend)


def _longer(length: float) -> int:
    return units.round_figure(math.ceil(3 * length), 2)
