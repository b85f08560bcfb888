"""Divides a job's growth, as the kernel counts it, into parts that add up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, replace

import numpy as np

from leakrepro.analysis import thresholds
from leakrepro.analysis.readings.reading import HELD_OUTSIDE_THE_PROCESS, Reading
from leakrepro.analysis.readings.resident import PAGES, outside_malloc
from leakrepro.analysis.results import Account, Resource
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.trend import Shape
from leakrepro.analysis.verdict import Evidence, is_excused
from leakrepro.probe.resources import LEAST_PAGE_GROWTH, RESOURCES, heap_signal, sees_malloc


def account_of(explanation: Explanation) -> Account:
    """The account of one reading, from the end of its warm-up."""
    reading = explanation.reading
    series, line = reading.series, reading.trend.line
    start = series.at_share(thresholds.START_UP_SHARE)
    length = series.end - start
    footprint = reading.source.series(*reading.footprint) if reading.footprint else series
    footprint = footprint if len(footprint.since(start)) else series
    kept = _rise(footprint, start)
    growth = max(footprint.rise_since(start), kept)
    in_use = max(_rise(series, start) - reading.rounding * length, 0.0)

    # A rise began before the stretch that was fitted. A level series was fitted after its warm-up.
    fitted = length if reading.may_leak else line.end - max(line.start, start)
    going_on = min(max(line.slope, 0) * fitted, in_use)
    if reading.trend.shape is Shape.SAWTOOTH and not line.certainly_rises:
        going_on = 0.0  # the run ended part of the way up a tooth
    retained = unexplained = 0.0
    if Evidence.GPU_BOOKKEEPING in reading.evidence:
        retained = going_on
    elif reading.cause == "fragmentation":
        in_use = 0.0
    elif not is_excused(reading.evidence):
        retained = going_on * _share_with_a_holder(explanation)
        unexplained = going_on - retained
    bounded = in_use - retained - unexplained
    floor = reading.smallest_visible * fitted

    own = 0.0
    if reading.footprint == PAGES:
        raw = reading.source.series(*heap_signal(reading.source.columns).counters)
        own = max(_rise(raw, start) - in_use, 0.0)
        # More than the floor would have a reading of its own, unless it had stopped.
        outside = min(_outside(reading, start), max(kept - in_use - own, 0.0))
        unexplained += outside if outside <= LEAST_PAGE_GROWTH else 0.0
        bounded += outside if outside > LEAST_PAGE_GROWTH else 0.0
        floor += LEAST_PAGE_GROWTH
    slack = kept - retained - bounded - own - unexplained
    parts = (retained, bounded, growth - kept, slack, own, unexplained)
    return Account(reading.resource, growth, *parts, floor)


def unexplained_account(resource: Resource, growth: float) -> Account:
    return Account(resource, growth, 0, 0, 0, 0, 0, growth, 0)


def job_accounts(accounts: Iterable[Account]) -> list[Account]:
    """One for each resource, over all processes and phases, in whole units."""
    totals: dict[str, np.ndarray] = {}
    for one in accounts:
        totals[one.resource] = totals.get(one.resource, 0) + np.array(astuple(one)[1:])
    rounded = (
        Account(row.name, *map(round, totals[name].tolist()))
        for name, row in RESOURCES.items()
        if name in totals
    )
    return [replace(one, growth=sum(one.parts.values())) for one in rounded]


def _share_with_a_holder(explanation: Explanation) -> float:
    if explanation.reading.cause in HELD_OUTSIDE_THE_PROCESS:
        return 1.0
    return (explanation.explained or 0.0) if explanation.reading.leaks else 0.0


def _outside(reading: Reading, start: float) -> float:
    if not sees_malloc(reading.source.columns):
        return float("inf")
    return _rise(outside_malloc(reading.source, start), start)


def _rise(series: Series, start: float) -> float:
    """What was gained after `start` and is still there. Nothing, if the series fell."""
    later = series.since(start)
    return (
        max(float(later.without_spikes[-1] - later.without_spikes[0]), 0.0)
        if len(later) > 3
        else 0.0
    )
