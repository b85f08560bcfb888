"""torch's flight recorder grows for its first 2,000 collectives. That is warm-up, and no leak."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leakrepro import units
from leakrepro.analysis.readings.reading import Reading, read
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.trends.timeline import MIN_STEPS
from leakrepro.analysis.trends.trend import Bar, Shape

# One entry, with a Python stack of 150 frames.
RECORD_BYTES = 4096
# The recorder keeps no Python objects, so growth of which they explain this share is not its own.
_TELLING_SHARE = 0.25
_LEAST_SHARE_AFTER_FILL = 0.25


def after_the_fill(heap: Reading) -> Reading:
    """If enough of the run is left once the recorder is full, growth is judged on that alone."""
    records = heap.source.series("flight_records")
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


def allow_for_fill(explanation: Explanation) -> Explanation:
    heap = explanation.reading
    trend = heap.trend
    is_heap = heap.resource == "host" and "heap" in heap.signal
    if not (is_heap and trend.may_leak and _fits_in_recorder(heap)):
        return explanation
    objects = sum(one.per_step or 0 for one in explanation.suspects if one.mechanism != "native")
    if objects and objects >= max(heap.bar.slope, _TELLING_SHARE * trend.line.slope):
        return explanation
    note = heap.note(
        "flight-recorder",
        f"rose {units.size(trend.line.growth)} while torch's flight recorder took in "
        f"{_records(heap):,.0f} collectives, and its buffer is bounded; "
        "set TORCH_FR_BUFFER_SIZE=0 to see smaller leaks",
    )
    bar = Bar(heap.bar.slope, _records(heap) * RECORD_BYTES)
    flat = replace(heap, bar=bar, trend=replace(trend, shape=Shape.FLAT, size=None))
    return Explanation(flat, notes=[*explanation.notes, note])


def _records(heap: Reading) -> float:
    return heap.rise_of(heap.source.series("flight_records"))


def _fits_in_recorder(heap: Reading) -> bool:
    return 0 < heap.trend.line.growth <= _records(heap) * RECORD_BYTES
