"""What would settle an inconclusive run."""

from __future__ import annotations

import math

from leakrepro import units
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.trends.timeline import MIN_SECONDS, MIN_STEPS, Timeline
from leakrepro.analysis.trends.trend import Shape

ADVISED_STEPS = 200
BEFORE_ANY_STEP = (
    "it was stopped before any step was seen, and may not have reached its loop; "
    "run for longer, or mark a step with --step-at FILE:LINE"
)
LOOPS_UNWATCHED = (
    "the job set a trace function of its own, as a debugger or coverage does, so its loops were "
    "not watched from then on; run it without that, or on Python 3.12 or later"
)


def for_short_run(timeline: Timeline, step_at: str | None) -> str:
    if timeline.steps is not None:
        steps = f"{timeline.steps} {timeline.counted}"
        if timeline.steps >= MIN_STEPS:
            return f"{steps} gave too few samples; run at least {_longer(timeline.steps)} steps"
        return f"only {steps} were seen; run at least {ADVISED_STEPS} steps"
    if step_at:
        return f"{step_at} never ran in the main thread; give --step-at a line that runs each step"
    return (
        f"no steps were seen, and too little time; run for at least {10 * MIN_SECONDS:.0f} s, "
        "or mark a step with --step-at FILE:LINE"
    )


def for_open_reading(reading: Reading) -> str:
    trend, line = reading.trend, reading.trend.line
    unit = reading.source.timeline.unit
    what = ("its workers' " if reading.source.kind == "worker" else "") + reading.signal
    rate = f"{units.amount(line.slope, reading.resource)} a {unit}"
    if trend.shape is Shape.SLOWING:
        seen = f"{what} rises {rate}, but ever more slowly"
    elif trend.size and trend.period:
        size = units.amount(trend.size, reading.resource)
        seen = f"{what} rose by {size} at a time, too few times to call it periodic"
    else:
        seen = f"{what} rises about {rate}, too briefly or unevenly to be sure"
    return f"{seen}; run at least {_longer(line.end)} {unit}s"


def for_unproven_loop(reading: Reading, where: str) -> str:
    return (
        f"{reading.signal} rises, but the job was stopped in the loop at {where}, which may only "
        f"be loading data; run for longer, or give --step-at {where} if that is the main loop"
    )


def for_young_garbage(reading: Reading) -> str:
    line = reading.trend.line
    unit = reading.source.timeline.unit
    return (
        f"{reading.signal} rose {units.size(line.growth)} and no holder was found, so it may be "
        f"garbage that Python has yet to collect; run at least {_longer(line.end)} {unit}s"
    )


def _longer(length: float) -> str:
    return f"{units.round_figure(math.ceil(3 * length), 2):,}"
