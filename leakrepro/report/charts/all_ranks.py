"""Plots all ranks together: a line for each if they are few, else a band and the outliers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from leakrepro import units
from leakrepro.analysis.readings.reading import MIB, Reading
from leakrepro.analysis.trends.order_statistics import median
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.trend import Shape
from leakrepro.probe.resources import RESOURCES
from leakrepro.report.charts.export import COLOURS, GREY, RED
from leakrepro.report.charts.plot import CELLS, Band, Curve, Plot

MAX_LINES = 4
_WARM = (RED, "#d9930d", "#db61a2", "#b0764a")
_COOL = (COLOURS[0], "#1fa37a", "#a371f7", "#2aa9c4")


def rank_of(reading: Reading) -> int:
    return reading.source.processes[0].rank


def subject(reading: Reading) -> str:
    """A plot's title, such as "Host memory of workers"."""
    label = RESOURCES[reading.resource].label
    whose = " of workers" if reading.source.kind == "worker" else ""
    return label[0].upper() + label[1:] + whose


def quantity(reading: Reading) -> str:
    return "count" if RESOURCES[reading.resource].is_count else "bytes"


def x_title(reading: Reading) -> str:
    return "step" if reading.source.timeline.has_steps else "seconds"


def slope_of(reading: Reading) -> str:
    slope = units.amount(reading.trend.line.slope, reading.resource)
    return f"{slope}/{'step' if reading.source.timeline.has_steps else 's'}"


def fit(reading: Reading) -> Series:
    """The slope that was reported, laid through the middle of the samples that gave it."""
    line = reading.trend.line
    window = reading.series.since(line.start)
    x = np.array([line.start, line.end])
    return Series(x, line.slope * x + median(window.y - line.slope * window.x))


def least_height(reading: Reading) -> float:
    """The least that the y axis must span, so that jitter does not look like a leak."""
    least = reading.bar.total_over(reading.series.span)
    return least if reading.leaks or quantity(reading) == "count" else max(least, MIB)


def by_subject(readings: Iterable[Reading]) -> list[list[Reading]]:
    """Groups the readings that belong in one plot. Groups with a leak come first."""
    groups: dict[tuple[str, str, bool], list[Reading]] = {}
    for reading in readings:
        key = reading.resource, reading.source.kind, reading.source.timeline.has_steps
        groups.setdefault(key, []).append(reading)
    worth_a_plot = (
        group
        for group in groups.values()
        if RESOURCES[group[0].resource].always_shown or any(one.leaks for one in group)
    )
    return sorted(worth_a_plot, key=lambda group: not any(one.leaks for one in group))


def split(readings: list[Reading], leaks: bool) -> tuple[list[Reading], list[Reading]]:
    """Splits the readings that leak, or those that do not, into outliers and the rest."""
    alike = [reading for reading in readings if reading.leaks == leaks]
    if len(alike) <= MAX_LINES:
        return alike, []
    settled = _warm_up(readings)
    heights = np.array([np.ptp(_growth(one, settled).since(settled).y) for one in alike])
    usual = median(heights)
    distance = np.abs(heights - usual)
    tolerance = max(8 * median(distance), usual / 4, least_height(alike[0]))
    odd = [index for index in np.argsort(-distance)[:MAX_LINES] if distance[index] > tolerance]
    return [alike[i] for i in odd], [one for i, one in enumerate(alike) if i not in odd]


def overview(readings: list[Reading]) -> Plot:
    settled = _warm_up(readings)
    curves, bands = [], []
    for leaks, colours in ((False, _COOL), (True, _WARM)):
        single, crowd = split(readings, leaks)
        if crowd:
            bands.append(_band(crowd, settled, RED if leaks else GREY))
        palette = itertools.cycle(colours[leaks and bool(crowd) :])
        for reading, colour in zip(single, palette):
            curves.append(Curve(_name(reading, readings), _growth(reading, settled), colour))
    leaking = [reading for reading in readings if reading.leaks]
    first = max(leaking or readings, key=lambda reading: reading.trend.line.slope)
    if leaking:
        line = fit(first)
        level = line.y - np.interp(settled, first.series.x, first.series.y)
        name = f"fit of rank {rank_of(first)}"
        curves.append(Curve(name, Series(line.x, level)))
    shown = np.concatenate([_growth(one, settled).since(settled).y for one in readings])
    return Plot(
        subject(first),
        "growth after warm-up: " + ", ".join(dict.fromkeys(reading.signal for reading in readings)),
        x_title(first),
        curves,
        bands,
        quantity(first),
        warm_up=settled,
        span=(shown.min(), max(shown.max(), least_height(first))),
        height=250,
    )


def _warm_up(readings: list[Reading]) -> float:
    judged = [reading for reading in readings if reading.leaks] or readings
    warming = [reading for reading in readings if reading.shape is Shape.WARM_UP]
    starts = ([one.trend.line.start for one in group] for group in (judged, warming) if group)
    settled = max(median(group) for group in starts)
    return min(settled, *(reading.series.end for reading in readings))


def _growth(reading: Reading, settled: float) -> Series:
    series = reading.series
    return Series(series.x, series.y - np.interp(settled, series.x, series.y))


def _name(reading: Reading, readings: list[Reading]) -> str:
    siblings = [id(one) for one in readings if rank_of(one) == rank_of(reading)]
    number = f" ({siblings.index(id(reading)) + 1})" if len(siblings) > 1 else ""
    state = slope_of(reading) if reading.leaks else reading.shape.value
    return f"rank {rank_of(reading)}{number}: {state}"


def _band(crowd: list[Reading], settled: float, colour: str) -> Band:
    grown = [_growth(reading, settled) for reading in crowd]
    x = np.linspace(min(one.start for one in grown), max(one.end for one in grown), CELLS)
    values = np.array([np.interp(x, one.x, one.y) for one in grown])
    low, high = values.min(axis=0), values.max(axis=0)
    for series in grown:  # a spike between two of the band's points must show
        nearest = np.searchsorted((x[1:] + x[:-1]) / 2, series.x)
        np.maximum.at(high, nearest, series.y)
    count = len(set(map(rank_of, crowd)))
    name = f"{count} ranks: {'leak' if crowd[0].leaks else 'no leak'}"
    return Band(name, x, low, np.median(values, axis=0), high, colour)
