"""Tells the filling of the flight recorder, a bounded log of collectives, from a leak."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leakrepro.analysis.frameworks import FLIGHT_RECORD_BYTES, FLIGHT_RECORDS
from leakrepro.analysis.readings.reading import Reading, read
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.trends.timeline import MIN_STEPS
from leakrepro.analysis.trends.trend import Bar, Shape
from leakrepro.probe.resources import HEAP, PYTHON_HEAP

# The recorder keeps no Python objects, so growth of which they explain this share is not its own.
_TELLING_SHARE = 0.25
_LEAST_SHARE_AFTER_FILL = 0.25


def after_the_fill(heap: Reading) -> Reading:
    """If enough of the run is left once the recorder is full, growth is judged on that alone."""
    records = heap.source.series(FLIGHT_RECORDS)
    if not heap.trend.may_leak or not _fits_in_recorder(heap):
        return heap
    rest = heap.series.since(float(records.x[np.argmax(records.y)]))
    if not len(rest) or rest.span < max(MIN_STEPS, _LEAST_SHARE_AFTER_FILL * heap.series.span):
        return heap
    later = read(heap.source, heap.resource, heap.signal, rest, heap.bar)
    if later is None:
        return heap
    line = later.trend.line
    if later.trend.leaks and line.end - line.start < _LEAST_SHARE_AFTER_FILL * heap.series.span / 2:
        return replace(heap, trend=replace(later.trend, shape=Shape.UNSETTLED))
    return replace(heap, trend=later.trend)


def as_recorder_fill(explanation: Explanation) -> tuple[Reading, Remark] | None:
    """If the recorder explains the growth: the reading, now flat, and a note that says why."""
    heap = explanation.reading
    trend = heap.trend
    is_heap = heap.signal in (HEAP.name, PYTHON_HEAP.name)
    if not (is_heap and trend.may_leak and _fits_in_recorder(heap)):
        return None
    objects = sum(one.per_step or 0 for one in explanation.suspects if one.mechanism != "native")
    if objects and objects >= max(heap.bar.slope, _TELLING_SHARE * trend.line.slope):
        return None
    bar = Bar(heap.bar.slope, _records(heap) * FLIGHT_RECORD_BYTES)
    flat = replace(heap, bar=bar, trend=replace(trend, shape=Shape.FLAT, size=None))
    return flat, heap.remark("flight-recorder", rise=trend.line.growth, records=_records(heap))


def _records(heap: Reading) -> float:
    return heap.rise_of(heap.source.series(FLIGHT_RECORDS))


def _fits_in_recorder(heap: Reading) -> bool:
    return 0 < heap.trend.line.growth <= _records(heap) * FLIGHT_RECORD_BYTES
