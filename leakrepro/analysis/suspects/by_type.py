"""Finds how much each type of object grew, whatever holds it, from the snapshots' summaries."""

from __future__ import annotations

from pympler.summary import get_diff

from leakrepro.analysis.results import TypeGrowth
from leakrepro.analysis.suspects.growth import Growth, Interval, summary_of
from leakrepro.record.events import TypeSummary

MAX_TYPES = 8
_LEAST_SHARE = 0.01


def growth_by_type(growths: list[Growth], resource: str) -> list[TypeGrowth]:
    """The types that grew most, summed over the processes that leak together."""
    rates: dict[str, tuple[float, float]] = {}
    for growth in growths:
        # A job can end before its last snapshot's summary is written.
        for interval in list(filter(_can_be_compared, growth.intervals))[-1:]:
            steps = interval.end - interval.start
            earlier, later = (
                snapshot.events(TypeSummary)[-1].rows.get(resource, [])
                for snapshot in (interval.earlier, interval.later)
            )
            for name, count, amount in get_diff(earlier, later):
                count_rate, rate = rates.get(name, (0.0, 0.0))
                rates[name] = (count_rate + count / steps, rate + amount / steps)
    grown = [TypeGrowth(name, *both) for name, both in rates.items() if both[1] > 0]
    grown.sort(key=lambda one: (-one.per_step, one.type))
    return [one for one in grown[:MAX_TYPES] if one.per_step >= _LEAST_SHARE * grown[0].per_step]


def _can_be_compared(interval: Interval) -> bool:
    """Whether both snapshots have a summary by type, and walked the same part of the heap."""
    both = (interval.earlier, interval.later)
    extents = {(one.depth, one.left_out_libraries) for one in map(summary_of, both)}
    return interval.is_complete and len(extents) == 1 and all(s.last(TypeSummary) for s in both)
