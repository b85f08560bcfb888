"""Tells the filling of the flight recorder, a bounded log of collectives, from a leak."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leakrepro.analysis.frameworks import FLIGHT_RECORD_BYTES, FLIGHT_RECORDS
from leakrepro.analysis.readings.reading import Reading, read
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.thresholds import MIN_STEPS, OBJECTS_BESIDE_RECORDER, SHARE_AFTER_RECORDER
from leakrepro.analysis.trends.trend import Bar
from leakrepro.analysis.verdict import Evidence
from leakrepro.probe.resources import HEAP, PYTHON_HEAP


def after_the_fill(heap: Reading) -> Reading:
    """If enough of the run is left once the recorder is full, growth is judged on that alone."""
    records = heap.source.series(FLIGHT_RECORDS)
    if not heap.may_leak or not _fits_in_recorder(heap):
        return heap
    rest = heap.series.since(float(records.x[np.argmax(records.y)]))
    if not len(rest) or rest.span < max(MIN_STEPS, SHARE_AFTER_RECORDER * heap.series.span):
        return heap
    later = read(heap.source, heap.resource, heap.signal, rest, heap.bar)
    if later is None:
        return heap
    line = later.trend.line
    is_brief = line.end - line.start < SHARE_AFTER_RECORDER * heap.series.span / 2
    return replace(heap.given(Evidence.BRIEF) if is_brief else heap, trend=later.trend)


def as_recorder_fill(explanation: Explanation) -> tuple[Reading, Remark] | None:
    """If the recorder explains the growth: the reading, now excused, and a note that says why."""
    heap = explanation.reading
    trend = heap.trend
    is_heap = heap.signal in (HEAP.name, PYTHON_HEAP.name)
    if not (is_heap and heap.may_leak and _fits_in_recorder(heap)):
        return None
    objects = sum(one.per_step or 0 for one in explanation.suspects if one.mechanism != "native")
    if objects and objects >= max(heap.bar.slope, OBJECTS_BESIDE_RECORDER * trend.line.slope):
        return None
    bar = Bar(heap.bar.slope, _records(heap) * FLIGHT_RECORD_BYTES)
    excused = replace(heap.given(Evidence.FLIGHT_RECORDER), bar=bar)
    return excused, heap.remark("flight-recorder", rise=trend.line.growth, records=_records(heap))


def _records(heap: Reading) -> float:
    return heap.rise_of(heap.source.series(FLIGHT_RECORDS))


def _fits_in_recorder(heap: Reading) -> bool:
    return 0 < heap.trend.line.growth <= _records(heap) * FLIGHT_RECORD_BYTES
